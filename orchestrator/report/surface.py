"""The guided swarm's model of the scores, fitted again to a search of any strategy."""

import numpy as np

from flocktune.orchestrator.history import Evaluation, History
from flocktune.orchestrator.strategies.base import Problem, SwarmSettings
from flocktune.orchestrator.strategies.calibration import calibrate
from flocktune.orchestrator.strategies.observations import Observations
from flocktune.orchestrator.strategies.surrogate import Surrogate
from flocktune.search_spaces import Space

_MOST_JOBS = 1500
_PROBES = 1024
_LEAST_SIGNAL = 0.5  # the surface's deviation over the evaluations, in deviations of a fold's noise


class Surface:
    def __init__(self, space: Space, evaluations: list[Evaluation], folds: int, sign: int) -> None:
        """`evaluations` all have a score."""
        history = History()
        history.evaluations = _sample(evaluations)
        history.ended = [(index, fold) for index, each in enumerate(history.evaluations) for fold in each.scores]
        history.asked = history.ended
        seen = Observations(Problem(space, folds, sign, 0, SwarmSettings(), []), history)
        seen.update()
        jobs = len(history.ended)
        calibration = calibrate(seen, jobs)
        self._space, self._model = space, Surrogate(seen, calibration, jobs, jobs)
        self._model.update()
        self.fold_offsets = sign * calibration.scale.offsets  # how much higher each fold scores

    def importances(self) -> dict[str, float] | None:
        """Sobol's total effects over the whole space by Jansen's estimator, as shares, the largest first.

        None where the surface is flat beside the noise, since shares of nothing would still sum to 1.
        """
        if self._model.means.std() < _LEAST_SIGNAL * self._model.kernel.noise:
            return None
        rng = np.random.default_rng(0)
        probes, others = (self._space.sample(rng, _PROBES) for _ in range(2))
        before, effects = self._model.mean_at(probes), {}
        for name, columns in self._space.slices.items():
            changed = probes.copy()
            changed[:, columns] = others[:, columns]
            effects[name] = float(np.mean((self._model.mean_at(changed) - before) ** 2))
        total = sum(effects.values())
        return {name: effects[name] / total for name in sorted(effects, key=lambda name: -effects[name])}


def _sample(evaluations: list[Evaluation]) -> list[Evaluation]:
    """Half from the start of the search, which covers the space, and half from all the rest."""
    count = _MOST_JOBS * len(evaluations) // sum(len(each.scores) for each in evaluations)
    if len(evaluations) <= count:
        return evaluations
    half = count // 2
    return evaluations[:half] + [evaluations[each] for each in np.linspace(half, len(evaluations) - 1, half, dtype=int)]
