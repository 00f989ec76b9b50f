"""The scale and the kernel that the guided swarm's model fits to the scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from flocktune.orchestrator.core.strategies.base import Stream
from flocktune.orchestrator.core.strategies.gaussian_process import Evidence, Indices, Kernel, fold_terms
from flocktune.orchestrator.core.strategies.observations import LARGEST_SCORE, Observations
from flocktune.search_spaces.parameters import Array

FIT_ROWS = 200
KNEE = 0.3  # the share of scores that are compressed
PENALTY = 1e12  # a score this many times the best's size below it stands for a failure, as -1e30 does
MISFIT = 0.2
FEW_SCORES = 10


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
    inputs, terms = seen.inputs[numbers[rows]], fold_terms(problem.folds)
    offsets, noise = _rough_offsets(scores, folds, problem.folds), 0.0
    kernel = Kernel.typical(problem.space.dimensions)
    # The scale needs the offsets and the noise, which come from a fit, which needs a scale. Two rounds settle them.
    for _ in range(2):
        scale = Scale.of(scores, folds, offsets, 3 * noise)
        values = scale(scores[rows], folds[rows])
        evidence = Evidence(
            inputs, seen.embed.columns, terms[folds[rows]], values - seen.prior_mean(inputs), misfit(values)
        )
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
