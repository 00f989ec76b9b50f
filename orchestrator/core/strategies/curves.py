"""Where a training will end, from where it stands: a Gaussian process of the gain from each rung to the next.

The gain is regressed on the score at the rung and on the position. Which jobs go on depends on that score, so
leaving out the others biases nothing, and a setting that starts slowly, such as a low learning rate, gets its due.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from flocktune.orchestrator.core.strategies.gaussian_process import Indices, distances
from flocktune.search_spaces.parameters import Array

FIT_JOBS = 80  # the latest, for each rung
# The prior of a gain, as shares of its variance.
SHARED, BY_SCORE, BY_POSITION, NOISE = 0.3, 1.0, 0.5, 0.2
POSITION_LENGTH = 0.3  # of the unit box's diagonal
SCORE_LENGTH = 1.0  # in deviations of the scores at that rung


class Gain:
    """From one rung to the next."""

    def __init__(self, inputs: Array, before: Array, after: Array) -> None:
        """`before` and `after` are NaN for a job that didn't get there."""
        rows = np.flatnonzero(np.isfinite(before) & np.isfinite(after))[-FIT_JOBS:]
        self._length = SCORE_LENGTH * max(float(np.nanstd(before)), 0.1) if len(rows) else 1.0
        self._inputs, self._before = inputs[rows], before[rows]
        self._weights = np.empty(0)
        if len(rows):
            gains = after[rows] - before[rows]
            factor = cho_factor(self._covariance(self._inputs, self._before) + NOISE * np.eye(len(rows)))
            self._weights = cho_solve(factor, gains)

    def predict(self, inputs: Array, before: Array) -> Array:
        return np.array(self._covariance(inputs, before) @ self._weights)

    def _covariance(self, inputs: Array, before: Array) -> Array:
        by_score = np.exp(-0.5 * ((before[:, None] - self._before) / self._length) ** 2)
        distance = distances(inputs, self._inputs) / (POSITION_LENGTH * np.sqrt(inputs.shape[1]))
        return np.array(SHARED + by_score * (BY_SCORE + BY_POSITION * (1 + distance) * np.exp(-distance)))


class CurveModel:
    def __init__(self, inputs: Array, table: Array) -> None:
        """`table` has a row for each job, and a column for each rung and for the end."""
        self._gains = [Gain(inputs, table[:, rung], table[:, rung + 1]) for rung in range(table.shape[1] - 1)]

    def ends(self, inputs: Array, rungs: Indices, values: Array) -> Array:
        """The expected last value of jobs that have these values at these rungs."""
        values = values.copy()
        for rung, gain in enumerate(self._gains):
            if (behind := rungs <= rung).any():
                values[behind] += gain.predict(inputs[behind], values[behind])
        return values
