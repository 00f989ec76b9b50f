"""Where a training will end, from where it stands: a Gaussian process of the gain from each rung to the next.

The gain is regressed on the score at the rung and on the position. Which jobs go on depends on that score, so
leaving out the others biases nothing, and a setting that starts slowly, such as a low learning rate, gets its due.
"""

import numpy as np

from flocktune.orchestrator.core.strategies.gaussian_process import Indices, distances, matern, squared_norms
from flocktune.search_spaces.parameters import Array

FIT_JOBS = 80  # the latest, for each rung
# The prior of a gain, as shares of its variance.
SHARED, BY_SCORE, BY_POSITION, NOISE = 0.3, 1.0, 0.5, 0.2
LINEAR = 0.6  # in the score, so that a trend among the jobs that went on carries over to those that were stopped
SLOPES = 0.5  # along each input
POSITION_LENGTH = 0.3  # of the unit box's diagonal
SCORE_LENGTH = 1.0  # in deviations of the scores at that rung
PRIOR_GAIN, PRIOR_JOBS = 0.3, 2  # the scale of a gain before any is seen, and how many jobs that counts for


class Gain:
    """From one rung to the next."""

    def __init__(self, inputs: Array, before: Array, after: Array) -> None:
        """`before` and `after` are NaN for a job that didn't get there."""
        rows = np.flatnonzero(np.isfinite(before) & np.isfinite(after))[-FIT_JOBS:]
        self._length = SCORE_LENGTH * max(float(np.nanstd(before)), 0.1) if len(rows) else 1.0
        self._inputs, self._before = inputs[rows], before[rows]
        self._middle = float(self._before.mean()) if len(rows) else 0.0
        covariance = self._covariance(self._inputs, self._before) + NOISE * np.eye(len(rows))
        self._root = np.linalg.inv(np.linalg.cholesky(covariance))
        whitened = self._root @ (after[rows] - before[rows])
        self._weights = whitened @ self._root
        self._variance = (PRIOR_JOBS * PRIOR_GAIN**2 + whitened @ whitened) / (PRIOR_JOBS + len(rows))

    def predict(self, inputs: Array, before: Array) -> tuple[Array, Array]:
        """The mean and the variance of the gain."""
        covariances = self._covariance(inputs, before)
        explained = covariances @ self._root.T
        prior = (
            SHARED
            + BY_SCORE
            + BY_POSITION
            + NOISE
            + LINEAR * self._tilt(before) ** 2
            + SLOPES * squared_norms(2 * inputs - 1) * 3 / inputs.shape[1]
        )
        return covariances @ self._weights, self._variance * (prior - squared_norms(explained))

    def _covariance(self, inputs: Array, before: Array) -> Array:
        by_score = np.exp(-0.5 * ((before[:, None] - self._before) / self._length) ** 2)
        distance = distances(inputs, self._inputs) / (POSITION_LENGTH * np.sqrt(inputs.shape[1]))
        linear = LINEAR * np.outer(self._tilt(before), self._tilt(self._before))
        linear += SLOPES * (2 * inputs - 1) @ (2 * self._inputs - 1).T * 3 / inputs.shape[1]
        return np.array(SHARED + linear + by_score * (BY_SCORE + BY_POSITION * matern(distance, 0)))

    def _tilt(self, before: Array) -> Array:
        return np.array(np.tanh((before - self._middle) / self._length / 2) * 2)


class CurveModel:
    def __init__(self, inputs: Array, table: Array) -> None:
        """`table` has a row for each job, and a column for each rung and for the end."""
        self._gains = [Gain(inputs, table[:, rung], table[:, rung + 1]) for rung in range(table.shape[1] - 1)]

    def ends(self, inputs: Array, rungs: Indices, values: Array) -> tuple[Array, Array]:
        """The expected last value of jobs that have these values at these rungs, and its deviation."""
        values, variances = values.copy(), np.zeros(len(values))
        for rung, gain in enumerate(self._gains):
            if (behind := rungs <= rung).any():
                mean, variance = gain.predict(inputs[behind], values[behind])
                values[behind] += mean
                variances[behind] += variance
        return values, np.sqrt(variances)
