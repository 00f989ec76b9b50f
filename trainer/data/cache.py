"""Keeps converted tables on the node's disk, named by their content."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from flocktune.trainer.data.table import FeatureTable, Modality
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.node_cache import cache_root, file_fingerprint, locked_entry

FORMAT_VERSION = 1

Fetch = Callable[[], Path]  # brings a table's file to a node that doesn't see it, and says where it is


def cache_folder() -> Path:
    return cache_root() / "tables"


def open_table(path: Path, fingerprint: str, columns: dict[str, str], fetch: Fetch | None = None) -> FeatureTable:
    """Maps the given modalities (name to column), first converting from `path` any that this node lacks."""
    try:
        with locked_entry(cache_folder().name, fingerprint) as folder:
            if absent := [column for column in columns.values() if not _is_whole(folder, column)]:
                _convert(_source(path, fingerprint, fetch), absent, folder)
            return tuple(Modality.open(name, _column_folder(folder, column)) for name, column in columns.items())
    except OSError as error:
        raise DataError(
            f"{path}: can't keep its converted copy in {cache_folder()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable folder with room for it"
        ) from error


def _column_folder(folder: Path, column: str) -> Path:
    return folder / f"v{FORMAT_VERSION}-{hashlib.sha256(column.encode()).hexdigest()[:16]}"


def _is_whole(folder: Path, column: str) -> bool:
    try:
        Modality.open(column, _column_folder(folder, column))
    except OSError, ValueError, EOFError:
        return False
    return True


def _source(path: Path, fingerprint: str, fetch: Fetch | None) -> Path:
    try:
        if file_fingerprint(path) != fingerprint:
            raise DataError(f"{path}: the file has changed since the search started")
    except DataError:
        if fetch is None:
            raise
        return _source(fetch(), fingerprint, None)
    return path


def _convert(path: Path, columns: list[str], folder: Path) -> None:
    from flocktune.trainer.data.convert import convert_column  # a worker that finds the cache never loads pyarrow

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
