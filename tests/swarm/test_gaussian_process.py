import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from flocktune.orchestrator.core.strategies.gaussian_process import (
    LEVEL_DEVIATION,
    Basis,
    Evidence,
    Kernel,
    Posterior,
    fold_terms,
)

RNG = np.random.default_rng(0)
INPUTS, ELSEWHERE = RNG.random((40, 3)), RNG.random((10, 3))
VALUES = np.sin(5 * INPUTS[:, 0]) + INPUTS[:, 1] + RNG.normal(0, 0.1, 40)
LENGTHS, COLUMNS = np.array([0.4, 0.9, 2.0]), np.arange(3)
MATERNS = pytest.mark.parametrize(("smoothness", "nu", "stretch"), [(1, 2.5, 1), (0, 1.5, np.sqrt(3 / 5))])


def reference(nu, stretch, values):
    kernel = 1.3**2 * Matern(LENGTHS * stretch, nu=nu) + ConstantKernel(LEVEL_DEVIATION**2)
    return GaussianProcessRegressor(kernel, alpha=0.2**2, optimizer=None).fit(INPUTS, values)


@MATERNS
def test_the_likelihood_is_scikit_learns(smoothness, nu, stretch):
    evidence = Evidence(INPUTS, COLUMNS, np.zeros((40, 1)), VALUES, np.zeros(40))
    loss, _ = evidence.loss(Kernel(LENGTHS, 1.3, 0, 0.2, smoothness))
    expected = reference(nu, stretch, VALUES).log_marginal_likelihood()
    assert -loss - 20 * np.log(2 * np.pi) == pytest.approx(expected)


@MATERNS
@pytest.mark.parametrize("at_once", [40, 5])
def test_the_posterior_is_scikit_learns_however_the_rows_arrive(smoothness, nu, stretch, at_once):
    basis = Basis(Kernel(LENGTHS, 1.3, 0, 0.2, smoothness), COLUMNS, INPUTS, np.linspace(0.2, 1, 40))
    rows, _ = basis.features(INPUTS)
    posterior = Posterior(rows[:at_once], VALUES[:at_once], np.full(at_once, 0.2**2))
    for row, value in zip(rows[at_once:], VALUES[at_once:], strict=True):
        posterior.observe(row, value, 0.2**2)
    rows, left_out = basis.features(ELSEWHERE)
    means, deviations = reference(nu, stretch, VALUES).predict(ELSEWHERE, return_std=True)
    np.testing.assert_allclose(rows @ posterior.mean, means, atol=1e-6)
    np.testing.assert_allclose(np.sum((rows @ posterior.root) ** 2, axis=1) + left_out, deviations**2, atol=1e-6)


def test_the_gradient_matches_finite_differences():
    evidence = Evidence(INPUTS, np.array([0, 1, 1]), fold_terms(4)[np.arange(40) % 4], VALUES, np.linspace(0, 0.1, 40))
    kernel = Kernel(LENGTHS[:2], 1.3, 0.4, 0.2, 0.6)
    expected = approx_fprime(kernel.vector(), lambda vector: evidence.loss(Kernel.from_vector(vector))[0], 1e-6)
    np.testing.assert_allclose(evidence.loss(kernel)[1], expected, atol=1e-3)


def test_a_fit_finds_the_noise_the_offsets_and_the_input_that_matters():
    offsets, folds = np.array([0.6, -0.6, 0.0]), np.arange(40) % 3
    evidence = Evidence(INPUTS, COLUMNS, fold_terms(3)[folds], VALUES + offsets[folds], np.zeros(40))
    kernel = evidence.most_probable(Kernel.typical(3))
    assert kernel.noise == pytest.approx(0.1, abs=0.05)
    assert kernel.lengths.argmin() == 0
    np.testing.assert_allclose(fold_terms(3) @ evidence.fold_weights(kernel), offsets, atol=0.1)
