"""Features in the columns of a CSV, TSV, JSON Lines or Parquet file."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features.base import Selection
from flocktune.trainer.corpora.manifest import is_manifest_column
from flocktune.trainer.corpora.sheets import Row, column_key, read_rows
from flocktune.trainer.data.columns import shorten
from flocktune.trainer.errors import DataError

_BOOKKEEPING = ("fold", "split", "target", "y", "index", "unnamed:_0")
_TELLING_WORDS = {"label", "labels", "emotion", "class", "target", "sentiment", "speaker", "actor"}


class SheetColumns:
    """Several columns of numbers make a vector; one column of lists is taken as it is."""

    def __init__(self, path: Path, selection: Selection) -> None:
        key = column_key(selection.key)
        self._values: dict[str, NDArray[np.float64]] = {}
        columns: list[str] = []
        for row in read_rows(path, [key]):
            if not row.text(key):
                continue
            columns = columns or _choose_columns(row, key, selection.columns)
            if (clip_id := row.text(key)) in self._values:
                raise row.error(key, f"is {clip_id!r} for the second time; each clip must have one row")
            self._values[clip_id] = _read_values(row, columns)

    def find(self, clip: Clip) -> NDArray[Any] | None:
        return self._values.get(clip.id)

    def example_id(self) -> str:
        return next(iter(self._values), "")

    def close(self) -> None:
        self._values.clear()


def _choose_columns(row: Row, key: str, patterns: str | None) -> list[str]:
    names = [name for name in row.cells if name != key]
    if patterns is None:
        # Taken for a feature, a numbered label would give the answer away.
        if risky := [name for name in names if _is_no_feature(name)]:
            raise DataError(
                f"{row.path}: column {risky[0]!r} doesn't look like a feature; "
                "name those that are, as in --set NAME.columns='mfcc_*'"
            )
        patterns = "*"
    chosen: list[str] = []
    for pattern in patterns.split(","):
        if not (matching := [name for name in names if fnmatchcase(name, column_key(pattern))]):
            raise DataError(f"{row.path}: no column matches {pattern!r}; beside {key!r} it has {shorten(names)}")
        chosen += matching
    return list(dict.fromkeys(chosen))


def _is_no_feature(name: str) -> bool:
    return is_manifest_column(name) or name in _BOOKKEEPING or not _TELLING_WORDS.isdisjoint(name.split("_"))


def _read_values(row: Row, columns: list[str]) -> NDArray[np.float64]:
    cells = [row.cells.get(column) for column in columns]
    try:
        if cells == [None]:
            return np.empty(0)
        return np.array(cells[0] if len(cells) == 1 and isinstance(cells[0], list) else cells, np.float64)
    except (ValueError, TypeError):  # blanks, decimal commas, or something to be named in an error
        pass
    try:
        return np.array([row.number(column) for column in columns], np.float64)
    except DataError as error:
        raise DataError(f"{error}. If it is no feature, name those that are with --set NAME.columns=") from None
