"""How long a setting takes to train, where the budget is time: a Gaussian process of its log seconds."""

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.strategies.gaussian_process import Basis, Kernel, Posterior
from flocktune.orchestrator.core.strategies.observations import Observations, milestone
from flocktune.search_spaces.parameters import Array

FIT_ROWS = 200  # the latest
REFIT_GROWTH = 1.1
INSTANT = 1e-3  # seconds; below this, differences are the machine's and not the setting's
NOISE = 0.3


class Costs:
    """Fits again at milestones of the scores, so that the fit depends on the history alone."""

    def __init__(self, seen: Observations) -> None:
        self._seen, self._fitted_to = seen, 0
        self._fit: tuple[Basis, Array] | None = None

    def log_seconds(self, positions: Array) -> Array:
        """Of a whole training at each position, less a constant. All 0 unless the budget is time."""
        seen = self._seen
        if seen.problem.is_timed and (count := milestone(len(seen.history.scored), REFIT_GROWTH)) != self._fitted_to:
            self._fit, self._fitted_to = self._fit_to(count), count
        if not self._fit:
            return np.zeros(len(positions))
        basis, weights = self._fit
        predicted: Array = basis.features(seen.embed(positions))[0] @ weights
        return predicted

    def _fit_to(self, count: int) -> tuple[Basis, Array] | None:
        seen, evaluations = self._seen, self._seen.history.evaluations
        jobs = [(number, fold) for number, fold in seen.history.scored[:count] if fold in evaluations[number].seconds]
        if not (jobs := jobs[-FIT_ROWS:]):
            return None
        values = np.log([self._whole_seconds(evaluations[number], fold) + INSTANT for number, fold in jobs])
        inputs = seen.inputs[[number for number, _ in jobs]]
        # Time mostly grows as a power of sizes that are searched on a log scale, so the trend carries most of it.
        kernel = Kernel(Kernel.typical(seen.problem.space.dimensions).lengths, 0.7, 1.0, NOISE, 1.0)
        basis = Basis(kernel, seen.embed.columns, inputs, np.ones(len(inputs)))
        rows, left_out = basis.features(inputs)
        return basis, Posterior(rows, values - values.mean(), NOISE**2 + left_out).mean

    def _whole_seconds(self, evaluation: Evaluation, fold: int) -> float:
        last, steps = evaluation.last_step(fold), self._seen.problem.max_steps
        if last and steps and fold in evaluation.stopped_folds:
            return evaluation.seconds[fold] * steps / last["step"]
        return evaluation.seconds[fold]
