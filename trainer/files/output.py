"""Writing files: whole or not at all, never over an input, and safe to open in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flocktune.trainer.errors import DataError
from flocktune.trainer.files.durable import drafted

# A cell that already starts with the apostrophe gets another, so that reading it back is exact.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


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
