"""Steering by several objectives, or under constraints: a model of each metric, and an archive of leaders."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from flocktune.orchestrator.core.strategies.gaussian_process import Indices, expected_improvement
from flocktune.orchestrator.core.strategies.observations import Observations
from flocktune.orchestrator.core.strategies.surrogate import Surrogate
from flocktune.search_spaces.parameters import Array

DIRECTIONS = 32
SAMPLES = 8  # of each candidate's objectives
# The reference point of the hypervolume lies this share of the leaders' range beyond the worst of them,
# and at least as low as this quantile of all evaluations.
MARGIN, REFERENCE_QUANTILE = 0.3, 0.1
CAUTION = 0.5  # how far inside a bound an evaluation that lacks folds must seem, in deviations of a fold's noise
_BLOCK = 128


def non_dominated(gains: Array) -> Indices:
    """The rows that no other dominates, and one of equal rows, by falling first column."""
    order, front = np.lexsort(-gains.T[::-1]), np.empty(0, dtype=np.intp)
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        rivals = np.append(front, block)
        beaten = np.arange(len(rivals)) < len(front) + np.arange(len(block))[:, None]  # only by an earlier row
        for column in gains.T[1:]:
            beaten &= column[rivals] >= column[block, None]
        front = np.append(front, block[~beaten.any(axis=1)])
    return front


class Tradeoffs:
    """The models as they are now. The leaders are the `eligible` evaluations on the front of the modelled means."""

    def __init__(self, seen: Observations, models: Mapping[str, Surrogate]) -> None:
        self._goals, self._models = seen.problem.goals, models
        self._gains = np.column_stack([models[name].means for name in self._goals.objectives])
        self.eligible: NDArray[np.bool_] = seen.usable & seen.told & ~seen.stopped
        # Near a bound, the best scores whose first folds keep it are mostly those that drew an easy fold.
        likely, self._margins = np.ones(len(self.eligible), dtype=bool), dict.fromkeys(self._goals.constraints, 0.0)
        for name in self._goals.constraints:
            slack = self._slack(name, models[name].estimates()).min(axis=0)
            # Those that seemed to keep this bound, and with all their folds did not, show how far the model errs.
            wrong = np.flatnonzero(seen.whole & ~seen.feasible & (slack > 0))
            errors = [
                slack[each]
                for each in wrong
                if name in self._goals.broken(self._goals.means(seen.history.evaluations[each]))
            ]
            self._margins[name] = 2 * float(np.median(errors or [0]))
            likely &= slack >= self._margins[name] + CAUTION * models[name].kernel.noise
        self.eligible &= np.where(seen.whole, seen.feasible, likely)
        numbers = np.flatnonzero(self.eligible)
        self.leaders: Indices = numbers[non_dominated(self._gains[numbers])]

    def log_chances(self, positions: Array) -> Array:
        """The logarithm of the probability that each position keeps every constraint."""
        total = np.zeros(len(positions))
        for name in self._goals.constraints:
            prediction = self._models[name].predict(positions)
            slack = self._slack(name, prediction.means) - self._margins[name]
            total += log_ndtr(slack / prediction.deviations).sum(axis=0)
        return total

    def _slack(self, name: str, values: Array) -> Array:
        """How far these values on the model's scale lie inside the constraint, in a row for each of its bounds."""
        model, sign, bounds = self._models[name], self._goals.sign(name), self._goals.constraints[name]
        return np.array([(values - model.level(bounds[side])) * (sign if side == "min" else -sign) for side in bounds])

    def log_improvement(self, waiting: Indices, rng: np.random.Generator) -> Callable[[Array], Array]:
        """The logarithm of the expected gain over the leaders, and over the `waiting` at their modelled means."""
        if not len(self.leaders):
            return lambda positions: np.zeros(len(positions))
        hypervolume = _Hypervolume(self._gains, self.leaders, waiting, rng)

        def at(positions: Array) -> Array:
            predictions = [self._models[name].predict(positions) for name in self._goals.objectives]
            means = np.column_stack([each.means for each in predictions])
            return hypervolume.log_improvement(means, np.column_stack([each.deviations for each in predictions]))

        return at


class _Hypervolume:
    """As a mean over random directions of how far the front reaches along each (Golovin and Zhang, 2020)."""

    def __init__(self, gains: Array, leaders: Indices, waiting: Indices, rng: np.random.Generator) -> None:
        worst, best, count = gains[leaders].min(axis=0), gains[leaders].max(axis=0), gains.shape[1]
        low: Array = np.quantile(gains, REFERENCE_QUANTILE, axis=0)
        self._reference: Array = np.minimum(worst - MARGIN * (best - worst) - 1e-6, low)
        directions: Array = np.abs(rng.standard_normal((DIRECTIONS, count)))
        self._strides: Array = np.linalg.norm(directions, axis=1, keepdims=True) / directions / (best - self._reference)
        self._front = gains[np.append(leaders, waiting)]
        self._reached = self._volumes(self._front).max(axis=0)
        half = rng.standard_normal((SAMPLES // 2, 1, count))
        self._draws = np.vstack([half, -half])

    def log_improvement(self, means: Array, deviations: Array) -> Array:
        if means.shape[1] == 1:
            return np.log(expected_improvement(means[:, 0] - self._front.max(), deviations[:, 0]).clip(1e-200))
        leads = self._volumes(means + deviations * self._draws) - self._reached
        # Where no sample gains anything, the nearest miss still points the way.
        nearest: Array = leads.max(axis=(0, 2)).clip(-30, 0)
        gains: Array = leads.clip(0).mean(axis=(0, 2))
        return np.log(gains + 1e-12 * np.exp(nearest))

    def _volumes(self, gains: Array) -> Array:
        above = (gains - self._reference).clip(0)
        reach: Array = above[..., :1] * self._strides[:, 0]
        for column in range(1, gains.shape[-1]):
            np.minimum(reach, above[..., column, None] * self._strides[:, column], out=reach)
        return reach ** len(self._reference)
