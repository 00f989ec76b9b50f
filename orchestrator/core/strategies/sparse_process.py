"""The Gaussian process as a linear model of bounded width, so that it learns from every fold at a bounded cost."""

import numpy as np
from scipy.linalg import lapack

from flocktune.orchestrator.core.strategies.gaussian_process import (
    LEVEL_DEVIATION,
    Indices,
    Kernel,
    distances,
    trend_terms,
)
from flocktune.search_spaces.parameters import Array

INDUCING_POINTS = 160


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

    def observe(self, row: Array, value: float, variance: float) -> None:
        spread = row @ self.root
        total = spread @ spread + variance
        gain = self.root @ spread / total
        self.mean += gain * (value - row @ self.mean)
        self.root -= np.outer(gain / (1 + np.sqrt(variance / total)), spread)
