"""Features in the columns of a sheet (CSV, TSV, ARFF, JSON Lines or Parquet), or of a folder of sheets."""

from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip, FaultError
from flocktune.trainer.corpora.features.base import FeatureSource, FolderSource, Ids
from flocktune.trainer.corpora.features.layout import LIKELY_TIMES, TIME_COLUMNS, SheetLayout, read_time
from flocktune.trainer.corpora.sheets import Row, read_rows
from flocktune.trainer.corpora.tracking import FACE_REACH, find_speaker
from flocktune.trainer.data.columns import column_key, shorten
from flocktune.trainer.data.recipe import JoinStep
from flocktune.trainer.errors import DataError

_OUTLINE = [f"{axis}_{point}" for point in (0, 8, 16, 19, 24) for axis in "xy"]  # of OpenFace's: the jaw and brows
_HEAD_POSITION = ("pose_tx", "pose_ty", "pose_tz")  # in millimetres from the camera
_HALF_A_FACE = 80.0  # millimetres
_AMBIGUOUS_SHARE = 2 / 3  # a face that is seen in this share of another's frames may as well be the speaker


class FrameRows:
    """One clip's sequence from a sheet with a row for each frame, or for each face in each frame.

    The rows are packed in arrays, since a long sheet's frames are all held at once.
    """

    def __init__(self, layout: SheetLayout) -> None:
        self._layout = layout
        self._values = bytearray()
        self._times, self._faces, self._corners = array("d"), array("d"), array("d")
        self._rows = 0

    def add(self, row: Row) -> None:
        layout = self._layout
        self._rows += 1
        # Where OpenFace lost the face it writes zeros, or its last guess.
        if layout.success and row.text(layout.success).casefold() in ("0", "0.0", "false"):
            return
        with np.errstate(over="ignore"):  # too large for float32 is missing
            values = layout.values(row).astype(np.float32)
        if values.shape != (len(layout.features),):
            raise row.error(layout.features[0], "must hold one number, since each row is a frame")
        self._values += values.tobytes()
        untimed = 0 if layout.face else self._rows  # faces without times are all in one picture
        self._times.append(read_time(row, layout.time_column) if layout.time_column else untimed)
        self._faces.append(row.number(layout.face) or 0 if layout.face else 0)
        self._corners.extend(_corners(row) if layout.face else ())

    def sequence(self, clip: Clip) -> NDArray[np.float32]:
        """[frames, features], in order of time, of the speaker alone."""
        if not self._times:
            raise FaultError("no face", f"'success' is 0 in all {self._rows} rows")
        ((time, _), count), *_ = Counter(zip(self._times, self._faces, strict=True)).most_common(1)
        if count > 1:
            detail = f"{count} rows of {clip.id!r} have the {self._layout.time_column} {time:g}"
            raise FaultError("repeated rows", detail)
        rows = self._speakers_rows(clip) if len(set(self._faces)) > 1 else np.argsort(self._times)
        return np.frombuffer(self._values, np.float32).reshape(len(self._times), -1)[rows]

    def _speakers_rows(self, clip: Clip) -> NDArray[np.int64]:
        """By position if the sheet has any, since OpenFace gives a lost face's number to the next that it finds."""
        order = np.argsort(self._times, kind="stable")
        corners = np.reshape(self._corners, (-1, 2, 2))
        if len(placed := order[np.isfinite(corners[order]).all(axis=(1, 2))]):
            frames = np.split(placed, np.flatnonzero(np.diff(np.take(self._times, placed))) + 1)
            speaker = find_speaker((list(corners[rows]) for rows in frames), FACE_REACH, clip.half)
            return np.array([frames[frame][index] for frame, index in speaker.items()])
        (face, most), (_, next_most) = Counter(self._faces).most_common(2)
        if next_most > _AMBIGUOUS_SHARE * most:
            advice = "run OpenFace with -2Dfp or -pose, or keep only the speaker's rows"
            raise FaultError("several faces", f"no column says where they are or how large; {advice}")
        return np.asarray(order[np.take(self._faces, order) == face])


def _corners(row: Row) -> list[float]:
    """The face's left, top, right and bottom; NaN if the row doesn't tell."""
    if all(column in row.cells for column in _OUTLINE):
        points = np.array([row.number(column) for column in _OUTLINE], np.float64).reshape(-1, 2)
        return [*points.min(axis=0), *points.max(axis=0)]
    x, y, z = map(row.number, _HEAD_POSITION)
    if x is None or y is None or not z:
        return [np.nan] * 4
    return [(middle + side) / z for side in (-_HALF_A_FACE, _HALF_A_FACE) for middle in (x, y)]


class SheetColumns(FeatureSource):
    """A row's numbers are a clip's vector, or one of its frames. One column of lists is taken as it is."""

    def __init__(self, path: Path, step: JoinStep) -> None:
        self._key = key = column_key(step.key)
        self._values: dict[str, NDArray[np.float64]] = {}
        self._frames: dict[str, FrameRows] = {}
        self._lengths: dict[str, float | None] = {}
        layout: SheetLayout | None = None
        for row in read_rows(path, [key], exact_names=True):
            if row.text(key):
                layout = layout or self._read_layout(row, step)
                self._add(row, layout)
        self.ids = Ids([*self._values, *self._frames])

    def _read_layout(self, first: Row, step: JoinStep) -> SheetLayout:
        may_be_timed = not first.cells.keys().isdisjoint((*TIME_COLUMNS, *LIKELY_TIMES, "start"))
        layout = SheetLayout(first, step, holds_frames=may_be_timed and self._repeats_an_id(first.path))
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


class SheetFolder(FolderSource):
    """Each file has a row for each frame, as OpenFace writes them. The first that is read gives the columns' order."""

    rows_are_frames = True

    def __init__(self, path: Path, files: Sequence[Path], step: JoinStep) -> None:
        super().__init__(path, files)
        self._step = step
        self._first = ""

    def find(self, clip: Clip) -> NDArray[Any] | None:
        if not (file := self._file(clip)):
            return None
        rows = list(read_rows(file, [], exact_names=True))
        if not rows:
            return np.empty(0)
        layout = SheetLayout(rows[0], self._step, holds_frames=True)
        if not self._first:
            self._first, self.names, self.bookkeeping = file.name, layout.names, layout.bookkeeping
        if odd := sorted(set(self.names) ^ set(layout.names)):
            raise FaultError("other columns", f"only one of {file.name} and {self._first} has {shorten(odd)}")
        frames = FrameRows(layout)
        for row in rows:
            frames.add(row)
        places = {name: place for place, name in enumerate(layout.names)}
        return frames.sequence(clip)[:, [places[name] for name in self.names]]
