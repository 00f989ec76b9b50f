"""A Gaussian process of the leader's neighbourhood, on the scale and in the shape that the best points there have.

The swarm's main model has one scale for the whole space, which blurs narrow valleys and the last digits of a score.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from flocktune.orchestrator.core.strategies.gaussian_process import (
    Indices,
    distances,
    expected_improvement,
    matern,
    squared_norms,
)
from flocktune.search_spaces.parameters import Array

NEIGHBOURS = 10  # for each dimension
MOST_NEIGHBOURS = 100
MOST_PENDING = 24
ELITE = 2  # for each dimension; their covariance is the region's shape
ROUNDNESS = 0.01  # the least variance along any axis, as a share of the mean one
REACH = 1.5  # in radii of the region
# The kernels to choose from: a Matérn surface with this length, a full quadratic with this variance, and noise.
LENGTHS, QUADRATICS, NOISES = (0.7, 2.0), (0.3, 30.0), (1e-5, 0.05, 1.0)


class _Fit(NamedTuple):
    loss: float
    length: float
    quadratic: float
    noise: float
    amplitude: float
    weights: Array


class TrustRegion:
    def __init__(self, inputs: Array, values: Array, pending: Array, centre: Array, lengths: Array) -> None:
        """`values` are those of the rows of `inputs`, and `pending` has the inputs of the jobs in flight."""
        count = min(MOST_NEIGHBOURS, NEIGHBOURS * (len(centre) + 1))
        offsets = (inputs - centre) / lengths
        near = _nearest(offsets, 2 * count)
        offsets, values = offsets[near], values[near]
        axes, radii = _ellipsoid(offsets[np.argsort(-values, kind="stable")])
        self._centre, self._whiten = centre, axes / radii / lengths[:, None]
        self.shape: Array = (axes * radii).T * lengths / np.sqrt(len(centre))  # for normal steps of about one radius
        points = offsets @ (axes / radii)
        rows = _nearest(points, count)
        self._points, gaps = points[rows], values[rows].max() - values[rows]
        self._fit = self._most_probable(-np.log1p(gaps / (np.median(gaps) or gaps.max() or 1)))
        # Jobs in flight are believed to end at the mean, so they change only the variance.
        waiting = (pending - centre) @ self._whiten
        self._all_points = np.vstack([self._points, waiting[_nearest(waiting, MOST_PENDING)]])
        covariance = self._covariance(self._all_points, self._all_points)
        factor, failed = lapack.dpotrf(covariance + self._fit.noise * _damping(self._all_points), lower=1)
        self._root: Array = lapack.dtrtri(factor, lower=1)[0]
        inside = squared_norms(self._all_points) <= REACH**2
        self._best = (covariance[inside, : len(rows)] @ self._fit.weights).max()
        self.is_useful = not failed and self._fit.noise < NOISES[-1]  # in noise, the main model does better

    def improvement(self, inputs: Array) -> Array:
        """The expected improvement at each row, which is 0 beyond the region."""
        points = (inputs - self._centre) @ self._whiten
        covariances, squares = self._covariance(points, self._all_points), squared_norms(points)
        means = covariances[:, : len(self._points)] @ self._fit.weights
        variances = 1 + self._fit.quadratic * (1 + squares) ** 2 - squared_norms(covariances @ self._root.T)
        deviations: Array = np.sqrt(variances.clip(1e-12))
        return np.where(
            squares <= REACH**2, expected_improvement(means - self._best, self._fit.amplitude * deviations), 0
        )

    def _most_probable(self, values: Array) -> _Fit:
        """By marginal likelihood, each kernel with its best amplitude."""
        values, points = values - values.mean(), self._points
        distance, quadratic, damping = distances(points, points), (1 + points @ points.T) ** 2, _damping(points)
        fits = []
        for length in LENGTHS:
            surface = matern(distance / length)
            for share, noise in product(QUADRATICS, NOISES):
                factor, failed = lapack.dpotrf(surface + share * quadratic + noise * damping, lower=1)
                weights = np.zeros(len(values)) if failed else lapack.dpotrs(factor, values, lower=1)[0]
                variance = max(weights @ values / len(values), 1e-12)
                loss = np.inf if failed else len(values) / 2 * np.log(variance) + np.log(factor.diagonal()).sum()
                fits.append(_Fit(loss, length, share, noise, np.sqrt(variance), weights))
        return min(fits, key=lambda fit: fit.loss)

    def _covariance(self, first: Array, second: Array) -> Array:
        quadratic: Array = (1 + first @ second.T) ** 2
        return matern(distances(first, second) / self._fit.length) + self._fit.quadratic * quadratic


def _ellipsoid(offsets: Array) -> tuple[Array, Array]:
    """The axes and radii of the best offsets, which come first. They are weighted by rank, as in CMA-ES."""
    dimensions = offsets.shape[1]
    elite = offsets[: min(2 + ELITE * dimensions, max(len(offsets) // 3, 2))]
    weights = np.log((len(elite) + 0.5) / np.arange(1, len(elite) + 1))
    variances, axes = np.linalg.eigh((elite.T * weights) @ elite / weights.sum())
    roundness = ROUNDNESS + 0.5 * max(1 - len(elite) / (ELITE * dimensions), 0)  # a few points show no shape
    widened: Array = variances.clip(0) + roundness * variances.mean()
    return axes, np.sqrt(dimensions * widened + 1e-20)


def _damping(points: Array) -> Array:
    """A factor on the noise. Far points count for less, since no quadratic holds out there."""
    return np.diag(1 + (squared_norms(points) / 4) ** 3)


def _nearest(offsets: Array, count: int) -> Indices:
    return np.argsort(squared_norms(offsets), kind="stable")[:count]
