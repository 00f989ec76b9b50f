"""Options that several commands take, and shell completion that knows the key and value in search.folds=5."""

from pathlib import Path
from typing import Any

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ZshComplete, add_completion_class

from flocktune.orchestrator.config.keys import described_keys, may_change_on_resume

_PATH_KEYS = ("data.table", "objective.directory", "search.warm_start", "search.history")
_WORD_BREAKS = ("=", ":")

PATH = click.Path(path_type=Path)  # also for an s3:// URI, which `location` recognizes in a Path


def complete_setting(context: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
    """For `--set`: the keys, and after one, its values. A resume is offered only what it may change."""
    keys = described_keys()
    if context.command.name == "resume":
        keys = {key: entry for key, entry in keys.items() if may_change_on_resume(key)}
    key, equals, _ = typed.partition("=")
    if equals and key in _PATH_KEYS:
        return [CompletionItem(typed, type="file")]
    if equals:
        items = [CompletionItem(f"{key}={word}") for word in _words(keys.get(key, {}))]
    else:
        # click's fish script cuts a description at its first comma.
        items = [CompletionItem(f"{key}=", help=each["description"].replace(",", "")) for key, each in keys.items()]
    return [item for item in items if item.value.startswith(typed)]


def _words(entry: dict[str, Any]) -> list[str]:
    words = ["true", "false"] if entry.get("type") == "boolean" else entry.get("enum", [])
    return [*words, *(word for option in entry.get("anyOf", ()) for word in _words(option))]


set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    shell_complete=complete_setting,
    help="Override a setting, such as cluster.workers=4.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
address_option = click.option(
    "--address", envvar="FLOCKTUNE_ADDRESS", show_envvar=True, metavar="URL", help="The cluster: http://HEAD:8265."
)


@add_completion_class
class _Bash(BashComplete):
    """Bash breaks words at = and :, which click would take for further arguments."""

    source_template = f"""{BashComplete.source_template}
%(complete_func)s_keys() {{
    %(complete_func)s "$@"
    [[ ${{COMPREPLY[0]-}} != *= ]] || compopt -o nospace
}}

complete -o nosort -F %(complete_func)s_keys %(prog_name)s
"""

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces, typed = super().get_completion_args()
        words = [""]
        for piece in (*pieces, typed):
            if piece in _WORD_BREAKS or words[-1].endswith(_WORD_BREAKS):
                words[-1] += piece
            else:
                words.append(piece)
        return words[1:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        """Bash replaces only what follows the last break."""
        return f"{item.type},{item.value.rpartition('=')[2] or item.value}"


@add_completion_class
class _Zsh(ZshComplete):
    """No space follows a key, and a file's name begins after it."""

    source_template = ZshComplete.source_template.replace("_path_files -f", "compset -P '*='; _path_files -f").replace(
        "_describe -V unsorted completions_with_descriptions -U",
        "local -a suffix; [[ $completions_with_descriptions[1] == *=:* ]] && suffix=(-S '')\n"
        '        _describe -V unsorted completions_with_descriptions -U "${suffix[@]}"',
    )


@add_completion_class
class _Fish(FishComplete):
    """Before fish 4, a path isn't found after a key."""

    source_template = FishComplete.source_template.replace(
        "__fish_complete_path $metadata[2];",
        "set -l key (string match -r '^.*=' -- $metadata[2]);\n"
        "            __fish_complete_path (string replace -r '^.*=' '' -- $metadata[2])"
        " | string replace -r -- '^' \"$key\";",
    )
