"""CMU-MOSEI (Zadeh et al., 2018). Its exports number segments differently, so they are matched by time."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features.csd import CsdFile
from flocktune.trainer.corpora.files import AUDIO_SUFFIXES, VIDEO_SUFFIXES, by_stem, text_lines, walk
from flocktune.trainer.corpora.readers.base import Dropped, ReadOptions
from flocktune.trainer.corpora.sheets import Row, read_rows
from flocktune.trainer.errors import DataError

LAYOUT = "CMU_MOSEI_Labels.csd, or Raw/Labels/*.csv with Raw/Transcript/Segmented/Combined/*.txt"

# Each in the order of the .csd file's columns.
_SCORES = ("sentiment", "happy", "sad", "angry", "surprise", "disgust", "fear")
_RATER_COLUMNS = [
    f"answer.{name}" for name in ("sentiment", "happiness", "sadness", "anger", "surprise", "disgust", "fear")
]
_EXPORT_COLUMNS = ["sentiment", "happy", "sad", "anger", "surprise", "disgust", "fear"]
_TOP_OF_SCALE = 3.001
_SAME_TIME = 0.02  # seconds


@dataclass(frozen=True)
class _Line:
    number: str
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class _Segment:
    video: str
    start: float
    end: float
    scores: list[float]


def read(root: Path, options: ReadOptions) -> Iterator[Clip | Dropped]:
    audio, video = by_stem(root, AUDIO_SUFFIXES), by_stem(root, VIDEO_SUFFIXES)
    transcripts = {
        path.stem: _read_transcript(path)
        for path in walk(root, ".txt")
        if path.parent.name == "Combined" and path.parent.parent.name == "Segmented"
    }
    for segment in _read_segments(root, transcripts):
        if isinstance(segment, Dropped):
            yield segment
            continue
        name, start, label = segment.video, max(segment.start, 0.0), _strongest(segment.scores)
        if not np.isfinite([segment.start, segment.end, *segment.scores]).all():
            yield Dropped("", "a rating or time is missing")
        elif max(map(abs, segment.scores)) > _TOP_OF_SCALE:
            yield Dropped("", "a rating is off the scale")
        elif not name:
            yield Dropped(label or "", "its video is not named")
        elif label is None:
            yield Dropped("", "two emotions are equally strong")
        elif segment.end <= start:
            yield Dropped(label, "has no length")
        else:
            lines = (
                line.text
                for line in transcripts.get(name, [])
                if abs(max(line.start, 0) - start) < _SAME_TIME and abs(line.end - segment.end) < _SAME_TIME
            )
            yield Clip(
                id=f"{name}_{round(start * 1000)}_{round(segment.end * 1000)}",
                speaker=name,  # speakers aren't named, and a video has one
                label=label,
                video=video.get(name),
                audio=audio.get(name),
                text=next(lines, None),
                start=round(start, 3),
                end=round(segment.end, 3),
                extra={"recording": name, "sentiment": f"{segment.scores[0]:.4g}"},
            )


def _strongest(scores: list[float]) -> str | None:
    strengths = np.round(scores[1:], 4)
    if strengths.max() <= 0:
        return "neutral"
    strongest = np.flatnonzero(strengths == strengths.max())
    return _SCORES[1 + int(strongest[0])] if len(strongest) == 1 else None


def _read_transcript(path: Path) -> list[_Line]:
    lines = []
    for place, line in enumerate(text_lines(path), 1):
        if not line.strip():
            continue
        try:
            # The id and the text can both hold the separator.
            number, start, end, text = line.removeprefix(f"{path.stem}___").split("___", 3)
            lines.append(_Line(number, float(start), float(end), text.strip()))
        except ValueError:
            raise DataError(f"{path}, line {place}: expected {path.stem}___clip___start___end___text") from None
    return lines


def _read_segments(root: Path, transcripts: dict[str, list[_Line]]) -> Iterator[_Segment | Dropped]:
    if csd := next((path for path in walk(root, ".csd") if path.stem.casefold().endswith("labels")), None):
        return _from_csd(csd)
    tables = list(walk(root, ".csv"))
    if raters := [path for path in tables if _has_columns(path, ["input.video_id"])]:
        return _from_raters(raters, transcripts)
    needed = ["id", "start", "end", *_EXPORT_COLUMNS]
    rows = (row for path in tables if _has_columns(path, needed) for row in read_rows(path, needed))
    return (_from_export(row) for row in rows)


def _has_columns(path: Path, columns: list[str]) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        top = file.read(1 << 14).casefold()
    return any(all(column in line for column in columns) for line in top.split("\n"))


def _from_csd(path: Path) -> Iterator[_Segment]:
    with closing(CsdFile(path)) as file:
        for video in sorted(file.videos):
            scores, intervals = file.features(video), file.intervals(video)
            if scores.shape != (len(intervals), len(_SCORES)):
                raise DataError(f"{path}: video {video!r} has labels of shape {scores.shape}, not 7 for each segment")
            for (start, end), row in sorted(zip(intervals.tolist(), scores.tolist(), strict=True)):
                yield _Segment(video, start, end, row)


def _from_export(row: Row) -> _Segment:
    """A row of the .csd file's labels, written out as CSV."""
    start, end, *scores = _numbers(row, ["start", "end", *_EXPORT_COLUMNS])
    return _Segment(row.text("id"), start, end, scores)


def _from_raters(paths: list[Path], transcripts: dict[str, list[_Line]]) -> Iterator[_Segment | Dropped]:
    ratings: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
    for path in paths:
        for row in read_rows(path, ["input.video_id", "input.clip", *_RATER_COLUMNS]):
            video = row.text("input.video_id").rpartition("/")[2]
            ratings[video, row.text("input.clip")].append(_numbers(row, _RATER_COLUMNS))
    for (video, number), rows in sorted(ratings.items()):
        scores = np.ma.masked_invalid(rows).mean(axis=0).filled(np.nan).tolist()
        if line := next((line for line in transcripts.get(video, []) if line.number == number), None):
            yield _Segment(video, line.start, line.end, scores)
        else:
            yield Dropped(_strongest(scores) or "", "no transcript line gives its times")


def _numbers(row: Row, columns: list[str]) -> list[float]:
    return [np.nan if (number := row.number(column)) is None else number for column in columns]
