"""Whether or not an example runs, all that the manual names exists: commands, options, settings, modules and links."""

import ast
import re
import shlex
from importlib.util import find_spec
from unittest.mock import patch

import click
import pytest

from flocktune.orchestrator.cli.main import main
from flocktune.orchestrator.config.keys import described_keys
from flocktune.orchestrator.config.loading import build_config, load_config, parse_overrides
from flocktune.orchestrator.config.yaml_text import parse_yaml
from tests.docs.exceptions import NEED_MEDIA, NOT_RUN, to_run
from tests.docs.pages import PAGES, ROOT, anchors, code_spans, examples, links
from tests.docs.reader import can_run

EXAMPLES = examples()
A_TABLE = {"name": "manual", "data": {"table": "features.parquet"}}
every_page = pytest.mark.parametrize("page", PAGES)


def written_in(language):
    return pytest.mark.parametrize("example", [each for each in EXAMPLES if each.language == language], ids=str)


def check_command(words):
    """The real parser, and for a search the real validator, take the line. Nothing is run."""
    contexts = []
    with patch.object(click.Command, "invoke", lambda _, context: contexts.append(context)):
        main(words[1:], standalone_mode=False)
    given = contexts[-1].params
    overrides = parse_overrides(given.get("assignments", ()))
    config = str(given.get("config") or given.get("source") or "")
    if "examples/" in config:
        load_config(ROOT / config.removeprefix("../"), overrides)
    else:
        build_config(A_TABLE, overrides, shlex.join(words), ROOT)


@every_page
def test_an_example_is_run_or_listed_with_a_reason(page):
    unrunnable = [str(each) for media in (False, True) for each in to_run(page, media) if not can_run(each)]
    assert not unrunnable, "list these in tests/docs/exceptions.py"


def test_no_exception_outlives_its_example():
    listed = [*NEED_MEDIA.items(), *((page, pattern) for page, reasons in NOT_RUN.items() for pattern in reasons)]
    assert not [(page, each) for page, each in listed if not any(re.search(each, x.text) for x in examples(page))]


@pytest.mark.parametrize("example", [each for each in EXAMPLES if each.is_flocktune], ids=str)
def test_a_command_parses(example):
    check_command(example.words)


def test_the_commands_in_the_example_configs_parse():
    comments = "\n".join(path.read_text() for path in ROOT.glob("examples/**/*.yaml"))
    lines = re.findall(r"^# +(flocktune .*?)(?:  .*)?$", comments, re.MULTILINE)
    assert lines
    for line in lines:
        check_command(shlex.split(line))


@pytest.mark.parametrize(
    "line", ["serach a.yaml", "status", "report runs/first --open", "search a.yaml --set search.evaluations=3"]
)
def test_a_wrong_command_would_be_caught(line):
    with pytest.raises(Exception, match=r"No such|Missing|unknown key"):
        check_command(["flocktune", *line.split()])


@written_in("yaml")
def test_a_config_is_valid(example):
    values = parse_yaml(example.text.encode(), str(example))
    build_config(({"name": "manual"} if "objective" in values else A_TABLE) | values, {}, str(example), ROOT)


@written_in("python")
def test_python_compiles_and_its_imports_resolve(example):
    tree = ast.parse(example.text)
    compile(tree, str(example), "exec")
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and "flocktune" in ast.unparse(node):
            exec(ast.unparse(node), {})


@every_page
def test_commands_and_options_in_the_text_exist(page):
    for span in code_spans(PAGES[page]):
        if named := re.match(r"flocktune ([a-z]+)", span):
            assert named[1] in main.commands, span
        elif not ((named := re.match(r"([a-z]+) ", span)) and named[1] in main.commands):
            continue
        command = main.commands[named[1]]
        parameters = [each for one in [command, *getattr(command, "commands", {}).values()] for each in one.params]
        known = {"--help", *(name for each in parameters for name in (*each.opts, *each.secondary_opts))}
        assert set(re.findall(r"--[a-z-]+", span)) <= known, span


@every_page
def test_settings_in_the_text_exist(page):
    pattern = r"(?:^|--set )((?:data|model|training|objective|search|cluster|tracking|experiment)\.\w+)(?:$|[=:])"
    named = {key for span in code_spans(PAGES[page]) for key in re.findall(pattern, span)}
    files = {key for key in named if key.endswith((".yaml", ".json", ".safetensors", ".sbatch"))}
    assert named - files - set(described_keys()) == set()


@every_page
def test_modules_and_files_exist(page):
    for module in re.findall(r"python -m\s+([\w.]+)", PAGES[page].read_text()):
        spec = find_spec(module)
        assert spec and (spec.submodule_search_locations is None or find_spec(f"{module}.__main__")), module
    words = [*code_spans(PAGES[page]), *(word for each in examples(page) for word in each.words)]
    folders = "benchmarks|cluster|docker|examples|orchestrator|requirements|search_spaces|tests|trainer"
    paths = [word for word in words if re.fullmatch(rf"({folders})/[\w./-]*", word) and "NAME" not in word]
    assert not [path for path in paths if not (ROOT / path).exists()]


@pytest.mark.parametrize("path", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda path: path.stem)
def test_links_and_anchors_resolve(path):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        return target.exists() and (not anchor or anchor in anchors(target))

    assert not [link for link in links(path) if "://" not in link and not resolves(link)]


def test_the_readme_leads_to_every_page():
    linked = {(ROOT / link.partition("#")[0]) for link in links(PAGES["README"])}
    assert set(PAGES.values()) - linked == {PAGES["README"]}
