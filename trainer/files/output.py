"""Writing files: whole or not at all, even in a power cut; never over an input; safe to open in a spreadsheet."""

import csv
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import Location

PARTIAL_SUFFIX = ".partial"

# A cell that already starts with the apostrophe gets another, so that reading it back is exact.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def write_durably(path: Location, content: bytes) -> None:
    if not isinstance(path, Path):
        path.write_bytes(content)
        return
    with drafted(path) as draft:
        draft.write_bytes(content)
    sync_directory(path.parent)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`drafted`, for an output that the user named."""
    try:
        with drafted(path) as draft:
            yield draft
    except OSError as error:
        raise DataError(f"{path}: can't be written: {error.strerror or error}") from error


def check_output(path: Path, suffixes: Sequence[str], inputs: Iterable[Path]) -> None:
    if path.suffix.lower() not in suffixes:
        raise DataError(f"{path}: the output's name must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise DataError(f"{path}: is a folder; the output must be a file")
    if path.exists() and any(source.exists() and source.samefile(path) for source in inputs):
        raise DataError(f"{path}: is also an input; write the output elsewhere")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DataError(f"{path}: can't be written: {folder} is not a writable folder")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]], delimiter: str = ",") -> None:
    # The byte order mark is how Excel knows that the file is UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(as_text_cell, header))
        writer.writerows(map(as_text_cell, row) for row in rows)


def as_text_cell(cell: str) -> str:
    """Keeps a spreadsheet from running the text as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def from_text_cell(cell: str) -> str:
    """Undoes `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
