"""A folder of the user's code as a zip file, less what shouldn't travel."""

import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.redaction import redact_uris, secrets_in_environment
from flocktune.trainer.files.node_cache import cached

MAX_BYTES = 30 << 20
MAX_FILES = 20_000
_COPIES_KEPT = 256  # they are small, and a running search must not lose its own
_IGNORE_FILES = (".gitignore", ".rayignore")
# Hidden files, such as .env and .git, are where credentials usually are.
_NEVER = GitIgnoreSpec.from_lines([".*", "__pycache__/", "mlflow.db*", "mlartifacts/", "mlruns/", "*.pem", "*.env"])
_NOT_CODE = {"pyvenv.cfg", "conda-meta", "driver.lock"}  # they mark an environment or a run folder
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_SHORTEST_SECRET = 12  # a password such as "postgres" is also a word in code


@dataclass(frozen=True)
class Archive:
    content: bytes
    files: list[Path]
    withheld: list[Path]  # for holding a credential


def pack(folder: Path, without: Collection[Path] = ()) -> Archive:
    sizes = {path: path.stat().st_size for path in _files_to_send(folder) if path not in without}
    if len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
        raise InputError(
            f"{folder}: code of at most {MAX_BYTES >> 20} MiB and {MAX_FILES:,} files is sent to a cluster; "
            f"here the largest file is {max(sizes, key=sizes.__getitem__)}. List data in a .rayignore file there, and "
            "read it from shared storage"
        )
    secrets = [os.fsencode(each) for each in secrets_in_environment() if len(each) >= _SHORTEST_SECRET]
    sent = {path: not _holds_a_credential(path, secrets) for path in sizes}
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in filter(sent.get, sent):
            archive.write(path, path.relative_to(folder))
    return Archive(content.getvalue(), list(filter(sent.get, sent)), [path for path in sent if not sent[path]])


def unpacked(key: str, original: Path, fetch: Callable[[], bytes]) -> Path:
    """This node's copy of the folder `original`. The archive is fetched only if the node has none under `key`."""

    def unpack(copy: Path) -> None:
        copy.mkdir()
        with zipfile.ZipFile(io.BytesIO(fetch())) as archive:
            for entry in archive.infolist():
                Path(archive.extract(entry, copy)).chmod(entry.external_attr >> 16 & 0o755 | 0o600)

    return cached("code", key, Path(os.path.normpath(original)).name or "code", unpack, _COPIES_KEPT)


def source_fingerprint(folder: Path) -> str | None:
    """Of its Python files. None if there is no such folder."""
    if not folder.is_dir():
        return None
    sources = [(path.relative_to(folder), path.read_bytes()) for path in _files_to_send(folder) if path.suffix == ".py"]
    return hashlib.sha256(repr(sources).encode()).hexdigest()


def _files_to_send(folder: Path) -> Iterator[Path]:
    return islice(_files_in(folder, [(folder, _NEVER)]), MAX_FILES + 1)


def _files_in(folder: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
    texts = (os.fsdecode(path.read_bytes()) for name in _IGNORE_FILES if (path := folder / name).is_file())
    rules = [*rules, (folder, GitIgnoreSpec.from_lines(line for text in texts for line in text.splitlines()))]
    for path in sorted(folder.iterdir()):
        ending = "/" if path.is_dir() else ""
        if any(spec.match_file(f"{path.relative_to(start)}{ending}") for start, spec in rules):
            continue
        if path.is_file():
            yield path
        elif ending and _may_hold_code(path):
            yield from _files_in(path, rules)


def _may_hold_code(folder: Path) -> bool:
    readable = not folder.is_symlink() and os.access(folder, os.R_OK | os.X_OK)
    return readable and not any((folder / name).exists() for name in _NOT_CODE)


def _holds_a_credential(path: Path, secrets: list[bytes]) -> bool:
    content = path.read_bytes()
    in_a_uri = path.suffix in _SETTINGS_SUFFIXES and redact_uris(text := os.fsdecode(content)) != text
    return in_a_uri or any(secret in content for secret in secrets)
