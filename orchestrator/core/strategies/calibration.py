"""The history as the arrays that the guided swarm's model reads, and the scale and kernel that are fitted to them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.strategies.base import Problem, Stream
from flocktune.orchestrator.core.strategies.gaussian_process import Evidence, Indices, Kernel, fold_terms
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

LARGEST_SCORE = 1e100  # so that differences and ratios of scores stay finite

FIT_ROWS = 200
KNEE = 0.3  # the share of scores that are compressed
PENALTY = 1e12  # a score this many times the best's size below it stands for a failure, as -1e30 does
MISFIT = 0.2
FEW_SCORES = 10


class Embedding:
    """Positions as the model's inputs: integers rounded, and a column for each option of a choice."""

    def __init__(self, space: Space) -> None:
        self._space = space
        widths = np.where(space.unordered, space.counts, 1)
        self.columns: Indices = np.repeat(np.arange(space.dimensions), widths)  # the coordinate behind each input
        self._options = np.concatenate([(np.arange(width) + 0.5) / width for width in widths])

    def __call__(self, positions: Array) -> Array:
        inputs = self._space.snap(positions)[:, self.columns]
        # Both levels are equally far from the middle, so the prior mean favours no option.
        return np.where(self._space.unordered[self.columns], 0.25 + 0.5 * (inputs == self._options), inputs)


class Observations:
    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history
        self.embed = Embedding(problem.space)
        # By evaluation.
        self.positions = np.empty((0, problem.space.dimensions))
        self.particles: Indices = np.empty(0, dtype=np.intp)
        self.usable = np.empty(0, dtype=bool)  # has a score and no failure
        self.failed = np.empty(0, dtype=bool)
        self.stopped = np.empty(0, dtype=bool)
        self.told = np.empty(0, dtype=bool)  # has the score of a job that has ended
        # By score, in the order told. A failure says nothing of what the score would have been, so it has no row.
        self.scored: Indices = np.empty((0, 2), dtype=np.intp)  # evaluation and fold
        self.scores = np.empty(0)  # higher is better
        self._tells_read = 0

    def update(self) -> None:
        evaluations = self.history.evaluations
        if fresh := evaluations[len(self.positions) :]:
            self.positions = np.vstack([self.positions, [each.position for each in fresh]])
            self.particles = np.append(self.particles, [each.particle for each in fresh])
            self.usable = np.append(self.usable, [False] * len(fresh))
            self.failed = np.append(self.failed, [False] * len(fresh))
            self.stopped = np.append(self.stopped, [False] * len(fresh))
            self.told = np.append(self.told, [False] * len(fresh))
        self._read_scores()
        for number, _ in self.history.scored[self._tells_read :]:
            self.told[number], self.stopped[number] = True, evaluations[number].stopped
        self._tells_read = len(self.history.scored)
        if len(self.history.failed) > self.failed.sum():
            self.failed[list(self.history.failed)] = True
        self.usable &= ~self.failed

    def latest(self, count: int) -> Indices:
        """Of the first `count` rows, those that no later one of them replaces."""
        return np.arange(count)

    def _read_scores(self) -> None:
        if scored := self.history.scored[len(self.scored) :]:
            self.scored = np.vstack([self.scored, scored])
            scores = np.array([self.history.evaluations[number].scores[fold] for number, fold in scored])
            self.scores = np.append(self.scores, np.clip(self.problem.sign * scores, -LARGEST_SCORE, LARGEST_SCORE))
            self.usable[[number for number, _ in scored]] = True


@dataclass(frozen=True)
class Scale:
    """From scores to the model's values. Below the knee they shrink logarithmically, so divergence doesn't dominate."""

    offsets: Array  # by fold
    knee: float
    unit: float

    @classmethod
    def of(cls, scores: Array, folds: Indices, offsets: Array, least_unit: float) -> Self:
        levelled = scores - offsets[folds]
        # Were the knee among such penalties, rounding would make all the real scores alike.
        best = levelled.max()
        levelled = levelled[levelled >= best - PENALTY * max(abs(best), 1)]
        knee, top = np.quantile(levelled, [KNEE, 0.95])
        unit = top - knee or np.abs(levelled - knee).mean() or 1.0
        return cls(offsets, knee, max(unit, least_unit, 1 / LARGEST_SCORE))

    def __call__(self, scores: Array, folds: Indices) -> Array:
        values = (scores - self.offsets[folds] - self.knee) / self.unit
        return np.array(np.clip(np.where(values > 0, values, -np.log1p(np.abs(values))), -10, 1000))


def misfit(values: Array) -> Array:
    """Variance added to poor values, so that the model fits the good region and not the outliers."""
    return (MISFIT * np.minimum(values, 0)) ** 2


@dataclass(frozen=True)
class Calibration:
    told: int
    scale: Scale
    kernel: Kernel


def calibrate(seen: Observations, told: int) -> Calibration:
    """From the first `told` scores."""
    problem, latest = seen.problem, seen.latest(told)
    scores, (numbers, folds) = seen.scores[latest], seen.scored[latest].T
    rows = problem.rng(Stream.FIT, told).permutation(len(latest))[:FIT_ROWS]
    inputs, terms = seen.embed(seen.positions[numbers[rows]]), fold_terms(problem.folds)
    offsets, noise = _rough_offsets(scores, folds, problem.folds), 0.0
    kernel = Kernel.typical(problem.space.dimensions)
    # The scale needs the offsets and the noise, which come from a fit, which needs a scale. Two rounds settle them.
    for _ in range(2):
        scale = Scale.of(scores, folds, offsets, 3 * noise)
        values = scale(scores[rows], folds[rows])
        evidence = Evidence(inputs, seen.embed.columns, terms[folds[rows]], values, misfit(values))
        kernel = evidence.most_probable(kernel)
        offsets, noise = offsets + scale.unit * terms @ evidence.fold_weights(kernel), scale.unit * kernel.noise
    return Calibration(told, Scale(offsets, scale.knee, scale.unit), kernel)


def noise_upper_bound(scores: Array, numbers: Indices, folds: Indices) -> float:
    """An upper bound, at 95%, on the deviation of a fold's noise, from the evaluations that have several folds."""
    repeated = np.bincount(numbers)[numbers] > 1
    if not repeated.any():
        return np.inf
    _, groups, sizes = np.unique(numbers[repeated], return_inverse=True, return_counts=True)
    table = np.column_stack([scores[repeated], np.eye(folds.max() + 1)[folds[repeated]]])
    table -= np.column_stack([np.bincount(groups, column) / sizes for column in table.T])[groups]
    offsets, _, rank, _ = np.linalg.lstsq(table[:, 1:], table[:, 0], rcond=1e-9)
    freedom = len(table) - len(sizes)
    # With few repeats, the offsets use up the degrees of freedom. Taking them for noise then gives the tighter bound.
    fits = ((table[:, 0], freedom), (table[:, 0] - table[:, 1:] @ offsets, freedom - int(rank)))
    return min(float(np.sqrt(residuals @ residuals / chdtri(left, 0.95))) for residuals, left in fits if left)


def _rough_offsets(scores: Array, folds: Indices, count: int) -> Array:
    """How much higher each fold's good scores are, shrunk towards 0 while it has few."""
    offsets, overall = np.zeros(count), np.quantile(scores, 0.7)
    for fold in np.unique(folds):
        own = scores[folds == fold]
        offsets[fold] = (np.quantile(own, 0.7) - overall) * len(own) ** 2 / (len(own) ** 2 + FEW_SCORES**2)
    return np.array(offsets - offsets.mean())
