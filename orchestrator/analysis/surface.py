"""The guided swarm's model of the scores, fitted again to a search of any strategy."""

import numpy as np

from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.strategies.base import Problem, SwarmSettings
from flocktune.orchestrator.core.strategies.calibration import FIT_ROWS, Calibration, Scale, calibrate, misfit
from flocktune.orchestrator.core.strategies.gaussian_process import Evidence, Kernel, fold_terms
from flocktune.orchestrator.core.strategies.observations import Observations
from flocktune.orchestrator.core.strategies.surrogate import Surrogate
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

_MOST_JOBS = 1500
_PROBES = 1024
_KNEE = 0.03  # the share of real scores that are compressed
_CLIFF = 50  # how many times further from the best a penalty lies than the worst real score
_LEAST_SIGNAL = 0.5  # the surface's deviation over the evaluations, in deviations of a fold's noise


class Surface:
    def __init__(self, space: Space, evaluations: list[Evaluation], folds: int, sign: int) -> None:
        """`evaluations` all have a score."""
        history = History()
        history.evaluations = _sample(evaluations)
        history.scored = [(index, fold) for index, each in enumerate(history.evaluations) for fold in each.scores]
        history.asked = history.scored
        seen = Observations(Problem(space, folds, sign, 0, SwarmSettings(), []), history)
        seen.update()
        jobs = len(history.scored)
        calibration = _on_a_plain_scale(seen, calibrate(seen, jobs))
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


def without_penalties(scores: Array) -> Array:
    """Higher is better. A penalty is a score beyond a cliff, such as 1e9 for a loss that couldn't be computed."""
    gaps = np.unique(scores.max() - scores)[1:]
    # The few best can lie very close together, so a cliff is looked for only further down.
    start = max(2, len(gaps) // 10)
    cliffs = np.flatnonzero(gaps[start + 1 :] > _CLIFF * gaps[start:-1])
    return scores[scores.max() - scores <= gaps[start + cliffs[0]]] if len(cliffs) else scores


def _on_a_plain_scale(seen: Observations, steering: Calibration) -> Calibration:
    """The swarm's own scale magnifies the best scores, which would make every parameter look alike."""
    (numbers, folds), offsets = seen.scored.T, steering.scale.offsets
    real = without_penalties(seen.scores - offsets[folds])
    knee = float(np.quantile(real, _KNEE))
    scale = Scale(offsets, knee, float(np.maximum(real, knee).std()) or steering.scale.unit)
    rows = np.random.default_rng(0).permutation(len(numbers))[:FIT_ROWS]
    values, terms = scale(seen.scores[rows], folds[rows]), fold_terms(seen.problem.folds)[folds[rows]]
    evidence = Evidence(seen.embed(seen.positions[numbers[rows]]), seen.embed.columns, terms, values, misfit(values))
    return Calibration(steering.told, scale, evidence.most_probable(Kernel.typical(seen.problem.space.dimensions)))


def _sample(evaluations: list[Evaluation]) -> list[Evaluation]:
    """Half from the start of the search, which covers the space, and half from all the rest."""
    count = _MOST_JOBS * len(evaluations) // sum(len(each.scores) for each in evaluations)
    if len(evaluations) <= count:
        return evaluations
    half = count // 2
    return evaluations[:half] + [evaluations[each] for each in np.linspace(half, len(evaluations) - 1, half, dtype=int)]
