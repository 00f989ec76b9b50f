"""A Gaussian process over fold scores: a Matérn surface on a quadratic trend, plus an offset for each fold.

`Basis` and `Posterior` are its sparse form: a linear model of bounded width, which learns each fold at a bounded cost.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import ndtr

from flocktune.search_spaces.parameters import Array

Indices = NDArray[np.intp]

# The prior, in standardized scores.
LEVEL_DEVIATION = 2.0
FOLD_DEVIATION = 1.0

FIT_STEPS = 12
INDUCING_POINTS = 160


@dataclass(frozen=True)
class Kernel:
    """Lengths are in the unit box, and the three deviations in standardized scores."""

    lengths: Array
    amplitude: float
    trend: float
    noise: float
    smoothness: float  # 0 is Matérn-3/2, 1 is Matérn-5/2, and between them is a mixture of the two

    @classmethod
    def typical(cls, dimensions: int) -> Self:
        return cls(np.full(dimensions, 0.8 * np.sqrt(max(dimensions / 5, 0.5))), 1.0, 0.5, 0.2, 0.5)

    @classmethod
    def from_vector(cls, vector: Array) -> Self:
        amplitude, trend, noise = np.exp(vector[-4:-1])
        return cls(np.exp(vector[:-4]), amplitude, trend, noise, vector[-1])

    def vector(self) -> Array:
        return np.append(np.log([*self.lengths, self.amplitude, self.trend, self.noise]), self.smoothness)

    def correlation(self, distance: Array) -> Array:
        return matern(distance, self.smoothness)


def distances(first: Array, second: Array) -> Array:
    """√5 times the distance between each pair of rows."""
    squares = first @ (-10 * second.T)
    squares += 5 * np.einsum("ij,ij->i", first, first)[:, None]
    squares += 5 * np.einsum("ij,ij->i", second, second)
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def squared_norms(rows: Array) -> Array:
    squares: Array = np.einsum("ij,ij->i", rows, rows)
    return squares


def matern(distance: Array, smoothness: float = 1.0) -> Array:
    """The correlation at each of `distances`: Matérn-3/2 for a smoothness of 0, and 5/2 for 1."""
    return (1 + distance * (1 + distance * (smoothness / 3))) * np.exp(-distance)


def expected_improvement(leads: Array, deviations: Array) -> Array:
    """The mean of the positive part of each normal lead."""
    z_scores = np.clip(leads / deviations, -30, 30)
    densities: Array = np.exp(-(z_scores**2) / 2) / math.sqrt(2 * math.pi)
    chances: Array = ndtr(z_scores)
    return leads * chances + deviations * densities


def trend_terms(inputs: Array) -> Array:
    """A slope and a curvature for each input, and a curvature that they share."""
    centred = 2 * inputs - 1
    squares = centred**2 - 1 / 3
    terms: Array = np.hstack([centred, 2 * squares, squares.sum(axis=1, keepdims=True)])
    return terms * math.sqrt(3 / inputs.shape[1])


def fold_terms(folds: int) -> Array:
    """A row for each fold. The offsets sum to zero, so the surface is the mean over all folds."""
    return FOLD_DEVIATION * (np.eye(folds) - 1 / folds)


class Evidence:
    """How probable some values, less their prior mean, are under a kernel.

    `columns` gives the length that each input uses, and `misfit` each value's variance on top of the noise.
    """

    def __init__(self, inputs: Array, columns: Indices, fold_rows: Array, values: Array, misfit: Array) -> None:
        self._inputs, self._columns, self._fold_rows = inputs, columns, fold_rows
        self._values = values
        terms = trend_terms(inputs)
        self._trend = terms @ terms.T
        self._fixed = LEVEL_DEVIATION**2 + fold_rows @ fold_rows.T + np.diag(misfit)

    def most_probable(self, start: Kernel) -> Kernel:
        """Under normal priors, on the kernel's vector, about the typical one."""
        dimensions = len(start.lengths)
        centre = Kernel.typical(dimensions).vector()
        spread = np.array([0.7] * dimensions + [1.0, 1.0, 1.5, 0.7])
        low, high = (
            Kernel(np.full(dimensions, 0.02), 0.01, 0.001, 0.001, 0),
            Kernel(np.full(dimensions, 50), 100, 100, 10, 1),
        )

        def objective(vector: Array) -> tuple[float, Array]:
            loss, gradient = self.loss(Kernel.from_vector(vector))
            z_scores = (vector - centre) / spread
            return loss + float(z_scores @ z_scores) / 2, gradient + z_scores / spread

        bounds, options = np.column_stack([low.vector(), high.vector()]), {"maxiter": FIT_STEPS, "ftol": 1e-4}
        found = minimize(objective, start.vector(), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return Kernel.from_vector(found.x)

    def loss(self, kernel: Kernel) -> tuple[float, Array]:
        """The negative log marginal likelihood, less its constant, and its gradient by the kernel's vector."""
        scaled = self._inputs / kernel.lengths[self._columns]
        distance = distances(scaled, scaled)
        surface = kernel.amplitude**2 * kernel.correlation(distance)
        factor = self._factor(kernel, surface)
        inverse = lapack.dpotri(factor, lower=1)[0]
        inverse += np.tril(inverse, -1).T
        weights = inverse @ self._values
        slope = inverse - np.outer(weights, weights)  # twice the gradient by the covariance
        decayed = slope * np.exp(-distance) * kernel.amplitude**2
        pairs = decayed * (5 + 5 / 3 * kernel.smoothness * (distance - 2))
        by_column = pairs.sum(axis=1) @ scaled**2 - np.einsum("ij,ij->j", scaled, pairs @ scaled)
        others = [
            np.vdot(slope, surface),
            np.vdot(slope, self._trend) * kernel.trend**2,
            np.trace(slope) * kernel.noise**2,
            np.vdot(decayed, distance**2) / 6,
        ]
        loss = weights @ self._values / 2 + np.log(np.diag(factor)).sum()
        return float(loss), np.append(np.bincount(self._columns, by_column), others)

    def fold_weights(self, kernel: Kernel) -> Array:
        """The posterior mean of the weights on `fold_terms`."""
        scaled = self._inputs / kernel.lengths[self._columns]
        factor = self._factor(kernel, kernel.amplitude**2 * kernel.correlation(distances(scaled, scaled)))
        return np.array(lapack.dpotrs(factor, self._values, lower=1)[0] @ self._fold_rows)

    def _factor(self, kernel: Kernel, surface: Array) -> Array:
        covariance = surface + kernel.trend**2 * self._trend + self._fixed
        covariance[np.diag_indices_from(covariance)] += kernel.noise**2
        factor: Array = lapack.dpotrf(covariance, lower=1)[0]
        return factor


class Basis:
    """Features whose weights are standard normal under the prior. They are exact at the inducing points."""

    def __init__(self, kernel: Kernel, columns: Indices, inputs: Array, priority: Array) -> None:
        """The inducing points are chosen among `inputs` by pivoted Cholesky, weighted by `priority`."""
        self._kernel = kernel
        self._lengths = kernel.lengths[columns]
        scaled = inputs / self._lengths
        weighted = kernel.correlation(distances(scaled, scaled)) * np.outer(priority, priority)
        factor, pivots, rank, _ = lapack.dpstrf(weighted, tol=1e-9, lower=1)
        count = min(rank, INDUCING_POINTS)
        chosen = pivots[:count] - 1
        self._inducing = scaled[chosen]
        root = np.tril(factor[:count, :count]) / priority[chosen, None]
        self._whiten = kernel.amplitude * lapack.dtrtri(root, lower=1)[0].T

    def features(self, inputs: Array) -> tuple[Array, Array]:
        """A row for each input, and the prior variance that the row leaves out."""
        surface = self._kernel.correlation(distances(inputs / self._lengths, self._inducing)) @ self._whiten
        left_out = np.maximum(self._kernel.amplitude**2 - np.einsum("ij,ij->i", surface, surface), 0)
        level = np.full((len(inputs), 1), LEVEL_DEVIATION)
        return np.hstack([surface, self._kernel.trend * trend_terms(inputs), level]), left_out


class Posterior:
    """The posterior over the weights. One more observation costs the same however many came before."""

    def __init__(self, rows: Array, values: Array, variances: Array) -> None:
        scaled = rows / np.sqrt(variances)[:, None]
        precision = scaled.T @ scaled
        # The prior is the 1. The small share on top keeps the matrix positive when noiseless scores swamp that.
        precision[np.diag_indices_from(precision)] += 1 + 1e-13 * np.diag(precision).max()
        # The covariance is root @ root.T. Kept as a root, it can't lose its positivity to rounding.
        self.root: Array = lapack.dtrtri(lapack.dpotrf(precision, lower=1)[0], lower=1)[0].T
        self.mean: Array = self.root @ (((values / variances) @ rows) @ self.root)

    def revise(self, row: Array, change: float, variance: float) -> None:
        """An earlier observation, which had this variance, has another value."""
        self.mean += self.root @ (row @ self.root) * (change / variance)

    def observe(self, row: Array, value: float, variance: float) -> None:
        spread = row @ self.root
        total = spread @ spread + variance
        gain = self.root @ spread / total
        self.mean += gain * (value - row @ self.mean)
        self.root -= np.outer(gain / (1 + np.sqrt(variance / total)), spread)
