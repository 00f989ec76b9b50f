"""A Gaussian process over fold scores: a Matérn-5/2 surface on a quadratic trend, plus an offset for each fold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import minimize

from flocktune.search_spaces.parameters import Array

Indices = NDArray[np.intp]

FOLD_DEVIATION = 0.5
LEVEL_DEVIATION = 2.0
LENGTH_PRIOR = 0.8
LENGTH_SPREAD = 0.7
TREND_PRIOR = 0.5
TREND_SPREAD = 1.0
AMPLITUDE_PRIOR = 1.0
AMPLITUDE_SPREAD = 1.0
NOISE_PRIOR = 0.2
ITERATIONS = 15
LENGTH_POWER = 0.5
BOWL = 0.0
SHARED = 1.0


@dataclass(frozen=True)
class Kernel:
    """Deviations are in standardized scores, and lengths in the unit box."""

    lengths: list[float]
    amplitude: float
    trend: float
    noise: float

    @classmethod
    def typical(cls, dimensions: int) -> "Kernel":
        length = LENGTH_PRIOR * max(dimensions / 5, 0.5) ** LENGTH_POWER
        return cls([length] * dimensions, AMPLITUDE_PRIOR, TREND_PRIOR, NOISE_PRIOR)

    @classmethod
    def from_logs(cls, logs: Array) -> "Kernel":
        *lengths, amplitude, trend, noise = np.exp(logs).tolist()
        return cls(lengths, amplitude, trend, noise)

    def logs(self) -> Array:
        return np.log([*self.lengths, self.amplitude, self.trend, self.noise])


def distances(first: Array, second: Array) -> Array:
    """√5 times the distance between each pair of rows."""
    squares = first @ (-10 * second.T)
    squares += 5 * np.einsum("ij,ij->i", first, first)[:, None]
    squares += 5 * np.einsum("ij,ij->i", second, second)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def matern(apart: Array) -> Array:
    return (1 + apart * (1 + apart / 3)) * np.exp(-apart)


def trend_terms(inputs: Array) -> Array:
    centred = 2 * inputs - 1
    squares = centred**2 - 1 / 3
    shared = SHARED * squares.sum(axis=1, keepdims=True)
    return np.hstack([centred, 2 * squares, shared]) * np.sqrt(3 / inputs.shape[1])


def prior_mean(inputs: Array) -> Array:
    return -BOWL * ((2 * inputs - 1) ** 2 - 1 / 3).sum(axis=1) / np.sqrt(inputs.shape[1])


def fold_terms(folds: int) -> Array:
    """A row for each fold. Offsets sum to zero, so the surface is the mean over all folds."""
    return FOLD_DEVIATION * (np.eye(folds) - 1 / folds)


class Evidence:
    """How probable some scores are under a kernel."""

    def __init__(self, inputs: Array, columns: Indices, fold_rows: Array, values: Array, misfit: Array) -> None:
        self._inputs, self._columns, self._fold_rows, self._misfit = inputs, columns, fold_rows, misfit
        self._values = values - prior_mean(inputs)
        terms = trend_terms(inputs)
        self._trend = terms @ terms.T
        self._fixed = LEVEL_DEVIATION**2 + fold_rows @ fold_rows.T
        self.fold_weights = np.zeros(fold_rows.shape[1])

    def loss(self, logs: Array) -> tuple[float, Array]:
        """The negative log marginal likelihood, less its constant, and its gradient."""
        amplitude, trend, noise = np.exp(2 * logs[-3:])
        scaled = self._inputs / np.exp(logs[self._columns])
        apart = distances(scaled, scaled)
        decay = amplitude * np.exp(-apart)
        surface = (1 + apart * (1 + apart / 3)) * decay
        factor, _ = lapack.dpotrf(surface + trend * self._trend + self._fixed + np.diag(noise + self._misfit), lower=1)
        inverse, _ = lapack.dpotri(factor, lower=1)
        inverse += np.tril(inverse, -1).T
        weights = inverse @ self._values
        self.fold_weights = weights @ self._fold_rows
        slope = inverse - np.outer(weights, weights)
        pairs = slope * (1 + apart) * decay * (5 / 3)
        by_column = pairs.sum(axis=1) @ scaled**2 - np.einsum("ij,ij->j", scaled, pairs @ scaled)
        others = [np.vdot(slope, surface), trend * np.vdot(slope, self._trend), noise * np.trace(slope)]
        loss = 0.5 * weights @ self._values + np.log(np.diag(factor)).sum()
        return float(loss), np.append(np.bincount(self._columns, by_column), others)

    def most_probable(self, start: Kernel) -> Kernel:
        """Under log-normal priors about the typical kernel."""
        dimensions = len(start.lengths)
        centre = Kernel.typical(dimensions).logs()
        spread = np.array([LENGTH_SPREAD] * dimensions + [AMPLITUDE_SPREAD, TREND_SPREAD, 1.5])

        def objective(logs: Array) -> tuple[float, Array]:
            loss, gradient = self.loss(logs)
            return loss + 0.5 * np.sum(((logs - centre) / spread) ** 2), gradient + (logs - centre) / spread**2

        bounds = np.log([(0.02, 50)] * dimensions + [(0.01, 100), (0.001, 100), (0.001, 10)])
        options = {"maxiter": ITERATIONS, "ftol": 1e-4}
        return Kernel.from_logs(
            minimize(objective, start.logs(), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        )


class Basis:
    """The process as a linear model with standard normal weights, exact at its anchors and close to it nearby."""

    def __init__(self, kernel: Kernel, columns: Indices, inputs: Array, priority: Array, limit: int) -> None:
        """Anchors are picked from `inputs`, each where priority times the variance left unexplained is highest."""
        self._kernel = kernel
        self._lengths = np.array(kernel.lengths)[columns]
        scaled = inputs / self._lengths
        weighted = matern(distances(scaled, scaled)) * np.outer(priority, priority)
        factor, pivots, rank, _ = lapack.dpstrf(weighted, tol=1e-9, lower=1)
        count = min(rank, limit)
        chosen = pivots[:count] - 1
        self._anchors = scaled[chosen]
        root = np.tril(factor[:count, :count]) / priority[chosen, None]
        self._whiten = kernel.amplitude * solve_triangular(root, np.eye(count), lower=True, check_finite=False).T

    def features(self, inputs: Array) -> tuple[Array, Array]:
        """A row for each input, and the prior variance that the row leaves out."""
        surface = matern(distances(inputs / self._lengths, self._anchors)) @ self._whiten
        left_out = np.maximum(self._kernel.amplitude**2 - np.einsum("ij,ij->i", surface, surface), 0)
        level = np.full((len(inputs), 1), LEVEL_DEVIATION)
        return np.hstack([surface, self._kernel.trend * trend_terms(inputs), level]), left_out


class Belief:
    """The posterior over a linear model's weights. One more observation costs the same however many came before."""

    def __init__(self, rows: Array, values: Array, variances: Array) -> None:
        scaled = rows / np.sqrt(variances)[:, None]
        factor, _ = lapack.dpotrf(scaled.T @ scaled + np.eye(rows.shape[1]), lower=1)
        # The covariance is root @ root.T. Kept as a root, it can't lose its positivity to rounding.
        self.root: Array = lapack.dtrtri(factor, lower=1)[0].T
        self.mean: Array = self.root @ (((values / variances) @ rows) @ self.root)

    def observe(self, row: Array, value: float, variance: float) -> None:
        spread = row @ self.root
        total = spread @ spread + variance
        gain = self.root @ spread / total
        self.mean += gain * (value - row @ self.mean)
        self.root -= np.outer(gain / (1 + np.sqrt(variance / total)), spread)
