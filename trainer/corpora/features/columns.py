"""Features in the columns of one CSV, TSV, ARFF, JSON Lines or Parquet file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features.base import FeatureSource, Ids, Selection
from flocktune.trainer.corpora.features.frames import FrameRows
from flocktune.trainer.corpora.features.layout import LIKELY_TIMES, TIME_COLUMNS, SheetLayout
from flocktune.trainer.corpora.sheets import Row, read_rows
from flocktune.trainer.data.columns import column_key
from flocktune.trainer.errors import DataError


class SheetColumns(FeatureSource):
    """A row's numbers are a clip's vector, or one of its frames. One column of lists is taken as it is."""

    def __init__(self, path: Path, selection: Selection) -> None:
        self._key = key = column_key(selection.key)
        self._values: dict[str, NDArray[np.float64]] = {}
        self._frames: dict[str, FrameRows] = {}
        self._lengths: dict[str, float | None] = {}
        layout: SheetLayout | None = None
        for row in read_rows(path, [key], exact_names=True):
            if row.text(key):
                layout = layout or self._read_layout(row, selection)
                self._add(row, layout)
        self.ids = Ids([*self._values, *self._frames])

    def _read_layout(self, first: Row, selection: Selection) -> SheetLayout:
        may_be_timed = not first.cells.keys().isdisjoint((*TIME_COLUMNS, *LIKELY_TIMES, "start"))
        layout = SheetLayout(first, selection, holds_frames=may_be_timed and self._repeats_an_id(first.path))
        cell = first.cells[layout.features[0]]
        holds_lists = len(layout.features) == 1 and (cell is None or isinstance(cell, list))
        self.names = () if holds_lists else layout.names
        self.bookkeeping, self.rows_are_frames = layout.bookkeeping, layout.rows_are_frames and not holds_lists
        self.has_own_lengths = layout.has_own_lengths
        return layout

    def _repeats_an_id(self, path: Path) -> bool:
        seen: set[str] = set()
        for name in filter(None, (row.text(self._key) for row in read_rows(path, [self._key], exact_names=True))):
            if name in seen:
                return True
            seen.add(name)
        return False

    def _add(self, row: Row, layout: SheetLayout) -> None:
        name = row.text(self._key)
        if name.strip("'") == "unknown" and (self.rows_are_frames or layout.time_column):
            raise row.error(self._key, "is 'unknown'; give openSMILE each clip's id with -instname")
        if self.rows_are_frames:
            self._frames.setdefault(name, FrameRows(layout)).add(row)
            return
        if name in self._values:
            rule = "only rows of numbers with a 'frame' column may share an id"
            raise row.error(self._key, f"is {name!r} for the second time; {rule}")
        self._values[name] = layout.values(row)
        if layout.lengths and not self.names:
            with suppress(DataError):  # a `length` may be "0:03", or "short"
                self._lengths[name] = row.number(layout.lengths)

    def find(self, clip: Clip) -> NDArray[Any] | None:
        if (name := self.ids.match(clip.id)) is None:
            return None
        return self._frames[name].sequence(clip) if self.rows_are_frames else self._values[name]

    def length(self, clip: Clip) -> float | None:
        return self._lengths.get(self.ids.match(clip.id) or "")
