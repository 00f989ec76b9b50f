"""A folder of the user's code as a zip file, less what shouldn't travel."""

import io
import os
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.redaction import redact_uris

MAX_BYTES = 30 << 20
MAX_FILES = 20_000
_IGNORE_FILES = (".gitignore", ".rayignore")
# Hidden files, such as .env and .git, are where credentials usually are.
_NEVER = GitIgnoreSpec.from_lines([".*", "__pycache__/", "mlflow.db*", "mlartifacts/", "mlruns/", "*.pem", "*.env"])
_NOT_CODE = {"pyvenv.cfg", "conda-meta", "driver.lock"}  # they mark an environment or a run folder
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


def pack(folder: Path, without: Collection[Path] = ()) -> bytes:
    files: dict[Path, int] = {}
    for path in _files_in(folder, [(folder, _NEVER)]):
        if path not in without:
            files[path] = path.stat().st_size
            if len(files) > MAX_FILES:
                break
    if len(files) > MAX_FILES or sum(files.values()) > MAX_BYTES:
        raise InputError(
            f"{folder}: code of at most {MAX_BYTES >> 20} MiB and {MAX_FILES:,} files is sent to a cluster; "
            f"here the largest file is {max(files, key=files.__getitem__)}. List data in a .rayignore file there, and "
            "read it from shared storage"
        )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in files:
            if not _holds_a_credential(path):
                archive.write(path, path.relative_to(folder))
    return content.getvalue()


def unpack(content: bytes, folder: Path) -> None:
    folder.mkdir()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o755 | 0o600)


def _files_in(folder: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
    texts = (os.fsdecode(path.read_bytes()) for name in _IGNORE_FILES if (path := folder / name).is_file())
    rules = [*rules, (folder, GitIgnoreSpec.from_lines(line for text in texts for line in text.splitlines()))]
    for path in sorted(folder.iterdir()):
        ending = "/" if path.is_dir() else ""
        if any(spec.match_file(f"{path.relative_to(start)}{ending}") for start, spec in rules):
            continue
        if path.is_file():
            yield path
        elif ending and not path.is_symlink() and not any((path / name).exists() for name in _NOT_CODE):
            yield from _files_in(path, rules)


def _holds_a_credential(path: Path) -> bool:
    """As a config may, in `tracking.uri`."""
    return path.suffix in _SETTINGS_SUFFIXES and redact_uris(text := os.fsdecode(path.read_bytes())) != text
