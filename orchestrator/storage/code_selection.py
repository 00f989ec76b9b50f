"""Chooses what of a code folder is sent: its source, and the settings and data that the source names."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import translate
from pathlib import Path

from flocktune.trainer.errors import InputError
from flocktune.trainer.files.privacy import (
    COMPILED,
    DATA,
    INCLUDE_FILE,
    NAMEABLE,
    PYTHON,
    SCRIPTS,
    SETTINGS,
    Privacy,
    kind_of,
)

MAX_BYTES = 30 << 20
MAX_FILES = 20_000
_NAMES_SHOWN = 20
_GENERATED = re.compile(r"__pycache__|\.git|mlflow\.db.*|mlartifacts|mlruns|" + re.escape(INCLUDE_FILE))
_NOT_CODE = {"pyvenv.cfg", "conda-meta", "driver.lock"}  # they mark an environment or a run folder
_PRETRAINED = ("tokenizer_config.json", "preprocessor_config.json", "model.safetensors")  # such a folder is read whole
_BLANK = re.compile(r"\{[^{}]*\}|%\d*[sd]|\$\w+")  # in a template for a file's name


@dataclass
class Selection:
    files: dict[Path, bytes] = field(default_factory=dict)  # this and `left_out` are relative to the folder
    left_out: dict[Path, str] = field(default_factory=dict)  # with the reason

    def notes(self, folder: Path) -> list[str]:
        by_reason = defaultdict(list)
        for path in sorted(self.left_out, key=lambda path: (len(path.parts), path)):
            by_reason[self.left_out[path]].append(str(path))
        notes = [f"Not sent ({reason}): {_some_of(names)}" for reason, names in by_reason.items()]
        return [*notes, f"To send a file that is needed, list it in {folder / INCLUDE_FILE}"] if notes else []


def select(folder: Path, without: Collection[Path] = (), config: str = "") -> Selection:
    """`config` is text that may name files, as the code does. Those in `without` travel another way."""
    privacy, selection, size = Privacy(folder), Selection(), 0
    root, skipped = privacy.folder, {Path(os.path.realpath(path.parent), path.name) for path in without}
    waiting = {*_candidates(root, privacy, selection.left_out), *privacy.included} - skipped
    with_included = {parent for path in privacy.included for parent in (path, *path.parents)}
    selection.left_out = {path: why for path, why in selection.left_out.items() if root / path not in with_included}
    mentions = _Mentions({path.parent.relative_to(root) for path in waiting if path.name in _PRETRAINED})
    mentions.add(config)
    while wanted := {path for path in waiting if path in privacy.included or mentions.want(path.relative_to(root))}:
        waiting -= wanted
        sizes = {path: path.stat().st_size for path in wanted}
        if (size := size + sum(sizes.values())) > MAX_BYTES or len(selection.files) + len(wanted) > MAX_FILES:
            raise InputError(
                f"{folder}: code of at most {MAX_BYTES >> 20} MiB and {MAX_FILES:,} files is sent to a cluster; "
                f"here the largest file is {max(sizes, key=sizes.__getitem__)}. List data in a .rayignore file there, "
                "and read it from shared storage"
            )
        for path in wanted:
            if reason := privacy.why_not_this_content(path, content := path.read_bytes()):
                selection.left_out[path.relative_to(root)] = reason
            else:
                selection.files[path.relative_to(root)] = content
                mentions.add(_strings_in(path, content))
    for path in waiting:
        known = kind_of(path) in NAMEABLE
        selection.left_out[path.relative_to(root)] = "the code doesn't name it" if known else "of no known kind"
    return selection


def python_files(folder: Path) -> list[Path]:
    """Relative to the folder."""
    privacy = Privacy(folder)
    return [path.relative_to(privacy.folder) for path in _candidates(privacy.folder, privacy, {}, ".py")]


def _candidates(folder: Path, privacy: Privacy, left_out: dict[Path, str], suffix: str = "") -> Iterator[Path]:
    # A folder of data may hold a million files, which `scandir` passes over without a system call for each.
    entries = (each for each in os.scandir(folder) if each.name.endswith(suffix) or each.is_dir(follow_symlinks=False))
    for name in sorted(each.name for each in entries):
        is_folder = os.path.isdir(path := folder / name)  # noqa: PTH112 (Path raises if a link's target is forbidden)
        if _GENERATED.fullmatch(name) or (is_folder and any(os.path.lexists(path / each) for each in _NOT_CODE)):
            continue
        readable = os.access(path, os.R_OK | os.X_OK if is_folder else os.R_OK)
        if reason := privacy.why_not_this_path(path) or (None if readable else "unreadable"):
            left_out[path.relative_to(privacy.folder)] = reason
        elif is_folder:
            yield from _candidates(path, privacy, left_out, suffix)
        elif path.is_file():
            yield path


class _Mentions:
    """The names of files and folders in the text seen so far, and patterns such as *.csv or fold{n}.json."""

    def __init__(self, read_whole: set[Path]) -> None:
        self._read_whole = read_whole
        self._names: set[str] = set()
        self._bare_names: set[str] = set()  # a name without a suffix counts as a value or in a path, not in a sentence
        self._patterns: dict[str, re.Pattern[str]] = {}

    def add(self, text: str) -> None:
        names = {*re.split(r"[/\\\n\"']", text), *re.split(r"[/\\\s\"'=,:;<>()\[\]]", text)}
        names = {_BLANK.sub("*", name) for name in names if len(name) < 256}
        self._names |= names
        self._bare_names.update(name.strip("- \t\r") for name in re.split(r"[/\\\n\"'=,:\[\]{}]", text))
        self._bare_names.update(name for word in text.split() if "/" in word for name in word.split("/"))
        for name in names:
            if name.count("*") in (1, 2) and kind_of(Path(name)) in NAMEABLE:
                self._patterns[name] = re.compile(translate(name))

    def want(self, path: Path) -> bool:
        if (kind := kind_of(path)) in PYTHON | COMPILED:
            return True
        if kind not in NAMEABLE:
            return False
        if path.name in self._names:
            return True
        in_named_folder = any(part in self._bare_names for part in path.parts[:-1])
        patterns = [name for name, pattern in self._patterns.items() if pattern.match(path.name)]
        # Hydra, for one, is given a folder and names without their suffix.
        if kind in DATA or path.stem in self._bare_names or (in_named_folder and path.parent in self._read_whole):
            return in_named_folder or bool(patterns)
        # Credentials are kept in files of these kinds too, so a bare *.json is not enough.
        return any(in_named_folder or Path(name).stem.strip("*") for name in patterns)


def _strings_in(path: Path, content: bytes) -> str:
    """Comments and docstrings don't count."""
    if kind_of(path) in SCRIPTS | SETTINGS:
        return re.sub(r"(?m)(^|\s)#.*", "", os.fsdecode(content))
    try:
        nodes = list(ast.walk(ast.parse(content))) if path.suffix == ".py" else []
    except SyntaxError, ValueError, RecursionError:
        return ""
    passed_over = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    strings = []
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            strings.append("".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in passed_over:
            # As in name + ".csv".
            strings += [node.value, f"*{node.value}"] if node.value.startswith((".", "_")) else [node.value]
    return "\n".join(strings)


def _some_of(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
