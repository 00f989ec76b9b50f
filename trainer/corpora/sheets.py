"""Reads the rows of a CSV, TSV, JSON Lines or Parquet file, as people save them."""

import csv
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa

from flocktune.trainer.data.columns import open_parquet, shorten
from flocktune.trainer.errors import DataError

MAX_ROWS = 2_000_000
MAX_TEXT_BYTES = 4 << 30
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPED_WITH_POINT = re.compile(r"[+-]?\d{1,3}(,\d{3})+\.\d+")


class _Record(NamedTuple):
    place: str
    names: Sequence[str]
    values: Sequence[Any]
    semicolons: bool = False


_Records = Iterator[_Record]


def column_key(name: str) -> str:
    """The form in which column names are compared: `Speaker ID` is `speaker_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    place: str  # "line 7"
    cells: dict[str, Any]  # by column_key
    semicolons: bool = False  # as the delimiter, which spreadsheets use where the comma is the decimal mark

    def text(self, column: str) -> str:
        value = self.cells.get(column)
        if isinstance(value, float):
            return "" if math.isnan(value) else str(int(value)) if value.is_integer() else repr(value)
        if isinstance(value, list | dict):
            raise self.error(column, "holds a list, where one value is needed")
        return "" if value is None else str(value).strip()

    def name(self, column: str) -> str:
        """Text in which the kind and number of spaces don't count, so that one speaker doesn't become two."""
        return " ".join(self.text(column).split())

    def is_blank(self, column: str) -> bool:
        """Empty, or one of the words with which programs and people mark a missing value."""
        return self.text(column).casefold() in _NO_VALUE

    def number(self, column: str) -> float | None:
        if self.is_blank(column):
            return None
        text = unicodedata.normalize("NFKC", self.text(column))
        if _GROUPED_WITH_POINT.fullmatch(text):
            return float(text.replace(",", ""))
        if _GROUPED_OR_DECIMAL.fullmatch(text) and not self._has_decimal_commas():
            raise self.error(column, f"is {text!r}, which could mean two numbers; write it with a decimal point")
        try:
            return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            raise self.error(column, f"is {text!r}, not a number") from None

    def _has_decimal_commas(self) -> bool:
        numbers = (cell for cell in map(str, self.cells.values()) if re.fullmatch(r"-?\d+,\d+", cell))
        return self.semicolons or any(not _GROUPED_OR_DECIMAL.fullmatch(cell) for cell in numbers)

    def error(self, column: str, cause: str) -> DataError:
        return DataError(f"{self.path}, {self.place}: column {column!r} {cause}")


def read_rows(path: Path, needed: Sequence[str]) -> Iterator[Row]:
    """The rows that aren't empty. The header is the first line that has all the `needed` column keys."""
    if not path.is_file():
        raise DataError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path}: is a workbook; save the sheet as CSV UTF-8")
    read = _FORMATS.get(path.suffix.lower(), _delimited)
    names_before: Sequence[str] = ()
    keys: list[str] = []
    try:
        for count, (place, names, values, semicolons) in enumerate(read(path, needed), 1):
            if count > MAX_ROWS:
                raise DataError(f"{path}: has more than {MAX_ROWS:,} rows, which is the most")
            if names is not names_before:
                names_before, keys = names, _keys(path, names, needed, place)
            yield Row(path, place, {key: value for key, value in zip(keys, values, strict=False) if key}, semicolons)
    except UnicodeDecodeError:
        raise DataError(f"{path}: is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path}: can't be read: {error}") from error


def _keys(path: Path, names: Sequence[str], needed: Sequence[str], place: str) -> list[str]:
    keys = [column_key(name) for name in names]
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise DataError(f"{path}: has more than one column named {repeated[0]!r}")
    if absent := [key for key in needed if key not in keys]:
        raise DataError(f"{path}, {place}: no column {absent[0]!r}; its columns are {shorten(list(names))}")
    return keys


def _open_text(path: Path) -> TextIO:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise DataError(f"{path}: is over {MAX_TEXT_BYTES >> 30} GiB, the most for a text file; use Parquet")
    return path.open(encoding="utf-8-sig", newline="")


def _delimited(path: Path, needed: Sequence[str]) -> _Records:
    with _open_text(path) as file:
        above, delimiter = _find_header(path, islice(file, _LINES_ABOVE_HEADER), needed)
        file.seek(0)
        # Strict, or one unclosed quote would swallow the rows after it.
        reader = csv.reader(islice(file, above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        line = above + 1
        try:
            names = next(reader)
            line = above + reader.line_num + 1
            for cells in reader:
                if any(map(str.strip, cells[len(names) :])):
                    raise DataError(
                        f"{path}, line {line}: has {len(cells)} cells, but the header has {len(names)}; "
                        f"a value that holds {delimiter!r} must be in double quotes"
                    )
                if any(map(str.strip, cells)) and cells != names:
                    yield _Record(f"line {line}", names, cells + [""] * (len(names) - len(cells)), delimiter == ";")
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{path}, line {line}: {error}; check the double quotes from this line on") from None


def _find_header(path: Path, lines: Iterable[str], needed: Sequence[str]) -> tuple[int, str]:
    """How many lines stand above the header, and its delimiter."""
    widest: list[str] = []
    for above, line in enumerate(lines):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            names = [name.strip(' "\r\n') for name in line.split(delimiter)]
            if set(needed) <= set(map(column_key, names)):
                return above, delimiter
            if sum(map(bool, names)) > len(widest):
                widest = [name[:40] for name in names if name]
    found = f"the likeliest header has {shorten(widest)}" if widest else "the file is empty"
    raise DataError(f"{path}: no header with the column{'s' * (len(needed) > 1)} {shorten(list(needed))}; {found}")


def _json_lines(path: Path, needed: Sequence[str]) -> _Records:
    with _open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line, parse_int=str, parse_float=str)  # an id of 1.10 is not the id 1.1
            except (ValueError, RecursionError) as error:
                raise DataError(f"{path}, line {number}: is not one whole JSON object: {error}") from None
            if not isinstance(record, dict):
                raise DataError(f"{path}, line {number}: must be one JSON object, with each row on its own line")
            yield _Record(f"line {number}", list(record), list(record.values()))


def _parquet(path: Path, needed: Sequence[str]) -> _Records:
    with open_parquet(path) as file:
        names = file.schema_arrow.names
        batches = (batch.columns for batch in file.iter_batches(batch_size=256))
        rows = (row for columns in batches for row in zip(*(column.to_pylist() for column in columns), strict=True))
        for number, values in enumerate(rows):
            yield _Record(f"row {number}", names, values)


_FORMATS: dict[str, Callable[[Path, Sequence[str]], _Records]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_lines,
    ".parquet": _parquet,
}
