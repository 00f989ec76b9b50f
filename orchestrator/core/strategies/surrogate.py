"""The guided swarm's model of the scores, kept in step with the history.

The model is built afresh from the jobs up to the history's latest milestone, and takes later jobs one at a time.
So it is the same to the last bit whenever it is asked for, and a restored study needs no saved state.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flocktune.orchestrator.core.strategies.base import Stream
from flocktune.orchestrator.core.strategies.calibration import Calibration, calibrate, misfit, noise_upper_bound
from flocktune.orchestrator.core.strategies.gaussian_process import (
    Basis,
    Indices,
    Posterior,
    expected_improvement,
    fold_terms,
    squared_norms,
)
from flocktune.orchestrator.core.strategies.observations import Observations, milestone
from flocktune.search_spaces.parameters import Array

REBUILD_GROWTH = 1.1
INDUCING_CANDIDATES = 400


@dataclass(frozen=True)
class Prediction:
    """The posterior, a row for each position. Its covariance is conditioned on the jobs in flight too."""

    means: Array
    spreads: Array  # the product of two rows is their covariance
    left_out: Array  # further variance, independent from row to row

    @property
    def deviations(self) -> Array:
        return np.sqrt(squared_norms(self.spreads) + self.left_out + 1e-12)


class Surrogate:
    def __init__(self, seen: Observations, calibration: Calibration, asked: int, told: int) -> None:
        self.milestones = calibration.told, asked, told
        self.kernel = calibration.kernel
        self._seen, self._scale, self._folds = seen, calibration.scale, fold_terms(seen.problem.folds)
        started, ended = np.array(seen.history.asked[:asked]).T, seen.scored[latest := seen.latest(told)].T
        self._asked, self._told, self._evaluations = asked, told, 1 + max(started[0].max(), ended[0].max())
        values = self._scale(seen.scores[latest], ended[1])
        inputs = seen.inputs[: self._evaluations]
        self._basis = self._choose_basis(inputs, ended[0], values)
        self._rows, self._left_out = self._basis.features(inputs)
        self._width = self._rows.shape[1]
        self._priors = seen.prior_mean(inputs)
        misfits = np.zeros((self._evaluations, seen.problem.folds))
        misfits[*ended] = misfit(values)
        variances = self._variances(ended[0]) + misfits[*ended]
        self._known = Posterior(self._job_rows(*ended), values - self._priors[ended[0]], variances)
        # By job, the value and its variance, which a later row of the same job revises.
        self._observed = dict(zip(map(tuple, ended.T.tolist()), zip(values, variances, strict=True), strict=True))
        # A covariance doesn't depend on the scores, so this one counts the jobs in flight too. Its mean isn't used.
        self._expected = Posterior(
            self._job_rows(*started), np.zeros(asked), self._variances(started[0]) + misfits[*started]
        )
        self.means = np.empty(0)  # by evaluation

    def update(self) -> None:
        seen = self._seen
        for number in range(self._evaluations, len(seen.positions)):
            if number == len(self._rows):
                self._rows = np.vstack([self._rows, np.empty((16 + number // 8, self._width))])
            inputs = seen.inputs[[number]]
            self._rows[[number]], left_out = self._basis.features(inputs)
            self._left_out = np.append(self._left_out, left_out)
            self._priors = np.append(self._priors, seen.prior_mean(inputs))
        for number, fold in seen.history.asked[self._asked :]:
            self._expected.observe(self._job_rows(number, fold), 0.0, self._variances(number))
        for (number, fold), score in zip(seen.scored[self._told :], seen.scores[self._told :], strict=True):
            value = self._scale(np.asarray(score), fold)
            if (number, fold) in self._observed:
                earlier, variance = self._observed[number, fold]
                self._known.revise(self._job_rows(number, fold), value - earlier, variance)
            else:
                variance = self._variances(number) + misfit(value)
                self._known.observe(self._job_rows(number, fold), value - self._priors[number], variance)
            self._observed[number, fold] = value, variance
        if len(self.means) < len(seen.positions) or self._told < len(seen.scored):
            self.means = self._rows[: len(seen.positions)] @ self._known.mean[: self._width] + self._priors
        self._evaluations, self._asked, self._told = len(seen.positions), seen.history.folds_asked, len(seen.scored)

    def estimates(self) -> Array:
        """`means`, drawn towards each evaluation's own scores where the surface is too smooth to explain them."""
        latest = self._seen.latest(len(self._seen.scored))
        scores, (numbers, folds) = self._seen.scores[latest], self._seen.scored[latest].T
        offsets = self._folds @ self._known.mean[self._width :]
        residuals = self._scale(scores, folds) - offsets[folds] - self.means[numbers]
        sums, counts = (np.bincount(numbers, weights, len(self.means)) for weights in (residuals, None))
        noise, shifts = noise_upper_bound(scores, numbers, folds) / self._scale.unit, np.zeros(len(self.means))
        if noise <= self.kernel.noise / 2:
            # Folds agree far better than the fitted noise allows, so that noise is signal too fine for the kernel.
            shifts = sums / (counts + noise**2 / (self.kernel.noise**2 - noise**2) + 1e-12)
        # Limited translation: no evaluation is pulled further below its own mean than the luckiest of them could lie.
        counts = np.maximum(counts, 1)
        luck = min(noise, self.kernel.noise) * np.sqrt(2 * np.log(len(scores)) / counts)
        return np.array(self.means + np.maximum(shifts, sums / counts - luck))

    def level(self, value: float) -> float:
        """A value of the metric itself, on the model's scale."""
        return float(self._scale(np.asarray(self._seen.level(value) + self._scale.offsets[0]), np.asarray(0)))

    def deviations(self, numbers: Indices) -> Array:
        """Of these evaluations, from the scores that are in."""
        spreads = self._rows[numbers] @ self._known.root[: self._width]
        variances: Array = squared_norms(spreads) + self._left_out[numbers]
        return np.sqrt(variances)

    def mean_at(self, positions: Array) -> Array:
        inputs = self._seen.embed(positions)
        return self._mean(inputs, self._basis.features(inputs)[0])

    def predict(self, positions: Array) -> Prediction:
        return self._predict(self._seen.embed(positions))

    def upper_bound(self, inputs: Array, deviations: float) -> Array:
        prediction = self._predict(inputs)
        return prediction.means + deviations * prediction.deviations

    def log_improvement(self, best: float, positions: Array) -> Array:
        """The logarithm of the expected improvement."""
        prediction = self.predict(positions)
        return np.log(expected_improvement(prediction.means - best, prediction.deviations).clip(1e-200))

    def _predict(self, inputs: Array) -> Prediction:
        rows, left_out = self._basis.features(inputs)
        return Prediction(self._mean(inputs, rows), rows @ self._expected.root[: self._width], left_out)

    def _mean(self, inputs: Array, rows: Array) -> Array:
        return np.asarray(rows @ self._known.mean[: self._width] + self._seen.prior_mean(inputs))

    def _choose_basis(self, inputs: Array, numbers: Indices, values: Array) -> Basis:
        """Inducing points go where the scores are good, since that is where detail matters."""
        quality = np.bincount(numbers, values, len(inputs)) / np.maximum(np.bincount(numbers, None, len(inputs)), 1)
        priority = np.exp(np.clip(quality, -3, 1) - 1)
        draws = self._seen.problem.rng(Stream.INDUCING_POINTS, self._asked).exponential(size=len(inputs))
        pool = np.argsort(draws / priority)[:INDUCING_CANDIDATES]
        return Basis(self.kernel, self._seen.embed.columns, inputs[pool], priority[pool])

    def _job_rows(self, numbers: Indices | int, folds: Indices | int) -> Array:
        return np.hstack([self._rows[numbers], self._folds[folds]])

    def _variances(self, numbers: Indices | int) -> Any:
        return self.kernel.noise**2 + self._left_out[numbers]


class SurrogateCache:
    def __init__(self, seen: Observations) -> None:
        self._seen = seen
        self._calibration: Calibration | None = None
        self._surrogate: Surrogate | None = None

    def current(self) -> Surrogate | None:
        """The model of the history as it is now. None until there are scores to fit."""
        seen = self._seen
        seen.update()
        calibrated = seen.calibrated
        if not seen.usable.any():
            return None
        if not self._calibration or self._calibration.told != calibrated:
            self._calibration = calibrate(seen, calibrated)
        asked, told = milestone(seen.history.folds_asked, REBUILD_GROWTH), milestone(len(seen.scored), REBUILD_GROWTH)
        if not self._surrogate or self._surrogate.milestones != (calibrated, asked, told):
            self._surrogate = Surrogate(seen, self._calibration, asked, told)
        self._surrogate.update()
        return self._surrogate
