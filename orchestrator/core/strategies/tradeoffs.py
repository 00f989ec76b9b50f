"""Steering by several objectives, or under constraints: a model of each metric, and an archive of leaders."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.observations import Observations
from flocktune.orchestrator.core.strategies.surrogate import Surrogate
from flocktune.search_spaces.parameters import Array

DIRECTIONS = 32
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
        self._goals, self._models, self._embed = seen.problem.goals, models, seen.embed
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

    def log_improvement(self, waiting: Indices, optimism: float, rng: np.random.Generator) -> Callable[[Array], Array]:
        """The logarithm of the gain over the leaders, and over the `waiting` at their modelled means.

        With one objective it is the expected gain. With several, it is that of each one's upper confidence bound.
        """
        if not len(self.leaders):
            return lambda positions: np.zeros(len(positions))
        models = [self._models[name] for name in self._goals.objectives]
        if len(models) == 1:
            return partial(models[0].log_improvement, self._gains[np.append(self.leaders, waiting)].max())
        hypervolume = _Hypervolume(self._gains, self.leaders, waiting, rng)

        def at(positions: Array) -> Array:
            inputs = self._embed(positions)
            return hypervolume.log_improvement(np.column_stack([each.upper_bound(inputs, optimism) for each in models]))

        return at


class _Hypervolume:
    """As a mean over random directions of how far the front reaches along each (Golovin and Zhang, 2020)."""

    def __init__(self, gains: Array, leaders: Indices, waiting: Indices, rng: np.random.Generator) -> None:
        worst, best, count = gains[leaders].min(axis=0), gains[leaders].max(axis=0), gains.shape[1]
        low: Array = np.quantile(gains, REFERENCE_QUANTILE, axis=0)
        self._reference: Array = np.minimum(worst - MARGIN * (best - worst) - 1e-6, low)
        directions: Array = np.abs(rng.standard_normal((DIRECTIONS, count)))
        self._strides: Array = np.linalg.norm(directions, axis=1, keepdims=True) / directions / (best - self._reference)
        self._reached = self._volumes(gains[np.append(leaders, waiting)]).max(axis=0)

    def log_improvement(self, gains: Array) -> Array:
        leads = self._volumes(gains) - self._reached
        # Where a candidate gains nothing, its nearest miss still points the way.
        nearest: Array = leads.max(axis=1).clip(-30, 0)
        added: Array = leads.clip(0).mean(axis=1)
        return np.log(added + 1e-12 * np.exp(nearest))

    def _volumes(self, gains: Array) -> Array:
        above = (gains - self._reference).clip(0)
        reach: Array = above[..., :1] * self._strides[:, 0]
        for column in range(1, gains.shape[-1]):
            np.minimum(reach, above[..., column, None] * self._strides[:, column], out=reach)
        return reach ** len(self._reference)
