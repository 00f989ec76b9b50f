"""Checks features computed elsewhere as they are joined to the clips."""

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.features import open_features
from flocktune.trainer.corpora.features.base import Selection
from flocktune.trainer.data.convert import MAX_FEATURES
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction.faults import Fault, Outcome
from flocktune.trainer.extraction.pooling import finite_or_missing
from flocktune.trainer.extraction.recipe import JoinStep

MAX_VALUES = 1 << 28  # of one clip


class Join:
    def __init__(self, step: JoinStep) -> None:
        self._step = step
        self._source = open_features(step.path, Selection(step.key, step.columns))
        self._first: tuple[str, tuple[int, ...]] | None = None

    def outcome(self, clip: Clip) -> Outcome:
        """Raises DataError if the clip's vectors are not like the first clip's."""
        try:
            values = self._source.find(clip)
        except ValueError as error:
            return Fault("corrupt", str(error))
        if values is None:
            return Fault(
                "id not found", f"{clip.id!r} is not among its ids, which are like {self._source.example_id()!r}"
            )
        if values.dtype.kind not in "biuf":
            return Fault("not numbers", f"its type is {values.dtype}")
        if not 0 < values.size <= MAX_VALUES:
            return Fault("too large" if values.size else "no frames", f"its shape is {values.shape}")
        if values.ndim > 2 and len(values) == 1:  # a batch of one, as models give it
            values = values[0]
        values = values.reshape(1) if values.ndim == 0 else values.T if self._step.transpose else values
        self._check_shape(clip, values.shape)
        return finite_or_missing(values)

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
