"""What the columns of a sheet of features are: the features, and the bookkeeping of the tool that wrote them."""

import re
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import FILE_FIELDS
from flocktune.trainer.corpora.manifest import is_manifest_column
from flocktune.trainer.corpora.sheets import Row
from flocktune.trainer.data.columns import column_key, shorten
from flocktune.trainer.data.padding import length_columns
from flocktune.trainer.data.recipe import JoinStep
from flocktune.trainer.errors import DataError

TIME_COLUMNS = ("frame", "frameindex", "frame_index", "frame_number", "frametime", "frame_time", "timestamp")
# With one row for each clip, these may well be features.
LIKELY_TIMES = ("frame_id", "frame_idx", "frame_no", "frame_num", "timestamp_ms", "time_ms", "time_s", "time", "t")
_TIMEDELTA = re.compile(r"(\d+) days?(?: (\d+):(\d+):(\d+(?:\.\d+)?))?")  # as pandas writes one
_FACES = ("face_id", "face")  # OpenFace's, for a video and for a picture
_FILE_NAMES = ("name", "file", "filename")
_NO_FEATURES = ("fold", "split", "target", "y", "index", "unnamed:_0")
_LABEL_WORDS = {"label", "labels", "emotion", "class", "target", "sentiment", "speaker", "actor"}


class SheetLayout:
    """Read from a sheet's first row. `holds_frames` says that a clip is known to have a row for each frame."""

    def __init__(self, row: Row, step: JoinStep, holds_frames: bool) -> None:
        key = column_key(step.key)
        columns = [column for column in row.cells if column != key]
        span = ["start", "end"] if {"start", "end"} <= set(columns) else []  # of openSMILE's Python package
        time_columns = [name for name in (*TIME_COLUMNS, *span, *LIKELY_TIMES * holds_frames) if name in columns]
        self.time_column = next((name for name in time_columns if _holds_time(row, name)), None)
        # With one row for each clip, a `timestamp` or a span is the clip's own, and so are its `success` and `face`.
        has_frames = self.time_column not in (None, *span) and (holds_frames or self.time_column == "frame")
        is_tracked = has_frames or {"face", "confidence"} <= set(columns)
        self.face = next((column for column in _FACES if is_tracked and column in columns), None)
        self.rows_are_frames = is_tracked or holds_frames
        lists = [column for column in columns if isinstance(row.cells[column], list)]
        aside = [*time_columns, *(*_FACES, "success", "confidence") * is_tracked]
        aside += _FILE_NAMES if self.rows_are_frames or self.time_column else ()
        singles = [column for column in columns if column not in lists]
        aside += [lengths for column in lists for lengths in length_columns(column, singles)]

        self.features = _choose(row, columns, aside, step)
        self.names = [row.header[column] for column in self.features]
        self.bookkeeping = [row.header[column] for column in columns if column in aside and column not in self.features]
        self.success = "success" if is_tracked and "success" in columns and "success" not in self.features else None
        candidates = length_columns(self.features[0], singles, alone=len(lists) == 1)
        self.lengths = next(iter(candidates), None)
        self.has_own_lengths = any(candidates.values())

    def values(self, row: Row) -> NDArray[np.float64]:
        cells = [row.cells.get(column) for column in self.features]
        try:
            if cells == [None]:
                return np.empty(0)
            if len(cells) == 1 and isinstance(cells[0], list):
                width = max((len(frame) for frame in cells[0] if isinstance(frame, list)), default=0)
                cells = [frame or [None] * width for frame in cells[0]] if width else cells[0]
            return np.array(cells, np.float64)
        except ValueError, TypeError:  # blanks, decimal commas, or something to be named in an error
            pass
        try:
            return np.array([row.number(column) for column in self.features], np.float64)
        except DataError as error:
            raise DataError(f"{error}. If it is no feature, name those that are with --set NAME.columns=") from None


def read_time(row: Row, time_column: str) -> float:
    if span := _TIMEDELTA.fullmatch(row.text(time_column)):
        return sum(float(part) * unit for part, unit in zip(span.groups("0"), (86_400, 3600, 60, 1), strict=True))
    return row.number(time_column) or 0.0


def _holds_time(row: Row, column: str) -> bool:
    """A `timestamp` may be the day of the recording, and a `frame` a picture's name."""
    try:
        read_time(row, column)
    except DataError:
        return False
    return True


def _choose(row: Row, columns: list[str], aside: list[str], step: JoinStep) -> list[str]:
    """The feature columns. Those in `aside` are bookkeeping, and are chosen only by their exact name."""
    plain = [column for column in columns if column not in aside]
    if step.columns is None:
        # Taken for a feature, a numbered label would give the answer away.
        if risky := [column for column in plain if _is_no_feature(column, row.cells[column])]:
            raise DataError(
                f"{row.path}: column {risky[0]!r} doesn't look like a feature; "
                "name those that are, as in --set NAME.columns='mfcc_*'"
            )
        if any(re.fullmatch(r"[+-]?\d*\.\d+(e[+-]?\d+)?", row.header[column]) for column in plain[:1]):
            raise DataError(f"{row.path}: its first line holds numbers; it must name the columns")
    chosen: list[str] = []
    for pattern in (step.columns or "*").split(","):
        if not (matching := _matching(row, pattern.strip(), columns, plain)):
            raise DataError(f"{row.path}: no column matches {pattern!r}; it has {shorten(list(row.header.values()))}")
        chosen += matching
    return list(dict.fromkeys(chosen))


def _matching(row: Row, pattern: str, columns: list[str], plain: list[str]) -> list[str]:
    """Letter case counts only between columns that differ in nothing else, as OpenFace's `x_0` and `X_0` do."""
    if whole := [column for column in columns if column in (pattern, column_key(pattern))]:
        return [pattern] if pattern in whole else whole  # openSMILE's `mfcc[1]` is a name, and no pattern
    matching = [column for column in plain if fnmatchcase(column_key(column), column_key(pattern))]
    as_written = {column for column in matching if fnmatchcase(row.header[column], pattern)}
    settled = set(map(column_key, as_written))
    return [column for column in matching if column in as_written or column_key(column) not in settled]


def _is_no_feature(name: str, cell: object) -> bool:
    if name in (*FILE_FIELDS, "text") and isinstance(cell, list):  # the features of that modality
        return False
    return is_manifest_column(name) or name in _NO_FEATURES or not _LABEL_WORDS.isdisjoint(name.split("_"))
