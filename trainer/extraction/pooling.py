"""Shortens a clip's sequence, and keeps values that aren't finite from spreading."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Features
from flocktune.trainer.data.recipe import Step


def finite_or_missing(values: NDArray[Any]) -> Features:
    """As float32, with NaN for whatever is infinite or too large for it."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = values.astype(np.float32)
    return np.where(np.isfinite(narrowed), narrowed, np.float32(np.nan))


def pool(values: Features, step: Step) -> Features:
    """Average pooling over time to at most `step.frames` frames, ignoring NaN. A vector stays as it is."""
    if (values := finite_or_missing(values)).ndim == 1:
        return values
    count = min(step.frames, len(values))
    starts = np.arange(count) * len(values) // count
    known = ~np.isnan(values)
    totals = np.add.reduceat(known, starts, dtype=np.float64)

    def mean(terms: NDArray[Any]) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):  # a window with nothing known is missing
            return np.asarray(np.add.reduceat(np.where(known, terms, 0), starts, dtype=np.float64) / totals)

    pooled = mean(values)
    if step.pool == "mean_std":
        deviations = values - np.repeat(pooled, np.diff([*starts, len(values)]), axis=0)
        pooled = np.hstack([pooled, np.sqrt(mean(np.square(deviations)))])
    return finite_or_missing(pooled[0] if step.frames == 1 else pooled)
