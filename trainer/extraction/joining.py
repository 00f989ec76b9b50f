"""Checks features computed elsewhere as they are joined to the clips."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Clip, Extracted, Fault, FaultError
from flocktune.trainer.corpora.features import open_features
from flocktune.trainer.data.columns import shorten
from flocktune.trainer.data.convert import MAX_FEATURES
from flocktune.trainer.data.padding import SequenceEnds
from flocktune.trainer.data.recipe import JoinStep
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction.processing import finite_or_missing

MAX_VALUES = 1 << 28  # of one clip


class Join:
    def __init__(self, step: JoinStep, clips: Sequence[Clip]) -> None:
        self._step, self._clips = step, clips
        self._source = open_features(step)
        self._first: tuple[str, tuple[int, ...]] | None = None
        self._padded: dict[str, int] = {}  # the frames cut off, by clip
        self._ignores_lengths = False

    def features(self, clip: Clip) -> Extracted:
        """Raises DataError if the clip's vectors are not like the first clip's."""
        if isinstance(values := self._read(clip), Fault):
            return values
        if self._source.rows_are_frames:
            values = values[0] if self._has_one_row_per_clip else values
        elif values.ndim == 2 and self._step.unpad and self._source.may_be_padded and np.isfinite(values).any():
            frames, values = len(values), values[self._unpadded[clip.id]]
            if len(values) < frames:
                self._padded[clip.id] = frames - len(values)
            if not len(values):
                return Fault("only padding", f"all {frames} frames")
        return finite_or_missing(values)

    def feature_names(self, width: int) -> list[str]:
        """Of the pooled features, which are `width` many. Empty if the source names none."""
        names = list(self._source.names)
        return names + [f"std({name})" for name in names if width > len(names)]

    def notes(self, name: str) -> Iterator[str]:
        if self._source.bookkeeping:
            yield f"Left out of {name!r}, as no features: {shorten(list(self._source.bookkeeping))}."
        if self._ignores_lengths:
            yield f"The lengths beside {name!r} don't seem to count its frames, so nothing was cut by them."
        if self._padded:
            yield f"Left out of {name!r}: {sum(self._padded.values())} frames of padding in {len(self._padded)} clips."

    @cached_property
    def _unpadded(self) -> dict[str, slice]:
        """One clip can't show whether its last zero frame is padding or data, so all clips are looked at."""
        sizes = [(clip.id, len(values), self._source.length(clip)) for clip, values in self._found()]
        ids, stored, lengths = zip(*sizes, strict=True)
        ends = SequenceEnds((values for _, values in self._found()), np.cumsum(stored) - stored, np.array(stored))
        given = np.array(lengths, np.float64)
        fit = ends.lengths_count_frames(given, self._source.has_own_lengths)
        self._ignores_lengths = not fit and bool((given < stored).any())
        skipped, kept = ends.kept(given if fit else None, ends.zero_padded())
        return dict(zip(ids, map(slice, skipped, skipped + kept, strict=True), strict=True))

    @cached_property
    def _has_one_row_per_clip(self) -> bool:
        return all(len(values) == 1 for _, values in self._found())

    def _found(self) -> Iterator[tuple[Clip, NDArray[Any]]]:
        return ((clip, values) for clip in self._clips if not isinstance(values := self._read(clip), Fault))

    def _read(self, clip: Clip) -> NDArray[Any] | Fault:
        try:
            values = self._source.find(clip)
        except FaultError as error:
            return error.fault
        except ValueError as error:
            return Fault("corrupt", str(error))
        if values is None:
            example = next(iter(self._source.ids.names), "")
            return Fault("id not found", f"{clip.id!r} is not among its ids, which are like {example!r}")
        if values.dtype.kind not in "biuf":
            return Fault("not numbers", f"its type is {values.dtype}")
        if not 0 < values.size <= MAX_VALUES:
            return Fault("too large" if values.size else "no frames", f"its shape is {values.shape}")
        if values.ndim > 2 and len(values) == 1:  # a batch of one, as models give it
            values = values[0]
        values = np.atleast_1d(values.T if self._step.transpose and not self._source.rows_are_frames else values)
        self._check_shape(clip, values.shape)
        return values

    def _check_shape(self, clip: Clip, shape: tuple[int, ...]) -> None:
        where = f"{self._step.path}: clip {clip.id!r} has the shape {shape}"
        if len(shape) > 2 or shape[-1] > MAX_FEATURES // 2:
            raise DataError(f"{where}; it must be a vector, or frames by features, of {MAX_FEATURES // 2} at most")
        first_id, first = self._first = self._first or (clip.id, shape)
        if (len(shape), shape[-1]) != (len(first), first[-1]):
            hint = "; if the frames come last, --set NAME.transpose=true" if shape[:-1] == first[:-1] != () else ""
            raise DataError(f"{where}, but {first_id!r} has {first}; their features must be equally many{hint}")

    def close(self) -> None:
        self._source.close()
