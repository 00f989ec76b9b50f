"""Keeps converted tables on the node's disk, named by their content."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from flocktune.trainer.data.table import FeatureTable, Modality
from flocktune.trainer.errors import DataError

FORMAT_VERSION = 1
TABLES_KEPT = 8


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flocktune" / "tables"


def file_fingerprint(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise DataError(f"{path}: can't be read: {error.strerror}") from error


def open_table(path: Path, fingerprint: str, columns: dict[str, str]) -> FeatureTable:
    """Maps the given modalities (name to column), first converting from `path` any that this node lacks."""
    folder = cache_folder() / fingerprint
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _lock(folder):
            folder.mkdir(exist_ok=True)
            os.utime(folder, ns=(time.time_ns(),) * 2)
            if absent := [column for column in columns.values() if not _is_whole(folder, column)]:
                _convert(path, fingerprint, absent, folder)
            table = tuple(Modality.open(name, _column_folder(folder, column)) for name, column in columns.items())
    except OSError as error:
        raise DataError(
            f"{path}: can't keep its converted copy in {folder.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable folder with room for it"
        ) from error
    _drop_least_used(folder.parent)
    return table


def _lock(folder: Path) -> FileLock:
    # A lock file can't safely be deleted, so tables share 256 of them.
    return FileLock(folder.with_name(f"{folder.name[:2]}.lock"))


def _column_folder(folder: Path, column: str) -> Path:
    return folder / f"v{FORMAT_VERSION}-{hashlib.sha256(column.encode()).hexdigest()[:16]}"


def _is_whole(folder: Path, column: str) -> bool:
    try:
        Modality.open(column, _column_folder(folder, column))
    except (OSError, ValueError, EOFError):
        return False
    return True


def _convert(path: Path, fingerprint: str, columns: list[str], folder: Path) -> None:
    from flocktune.trainer.data.convert import convert_column  # a worker that finds the cache never loads pyarrow

    if file_fingerprint(path) != fingerprint:
        raise DataError(f"{path}: the file has changed since the search started")
    draft = folder / "draft"
    for column in columns:
        for leftover in (draft, _column_folder(folder, column)):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir()
        try:
            convert_column(path, column, draft)
            draft.rename(_column_folder(folder, column))
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _drop_least_used(root: Path) -> None:
    """A process that has mapped a dropped table keeps its pages; the next one converts it again."""
    with suppress(FileNotFoundError, Timeout):  # another process is tidying or converting; the next call catches up
        folders = sorted((path for path in root.iterdir() if path.is_dir()), key=lambda path: path.stat().st_mtime_ns)
        for folder in folders[:-TABLES_KEPT]:
            with _lock(folder).acquire(blocking=False):
                shutil.rmtree(folder, ignore_errors=True)
