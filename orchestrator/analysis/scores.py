"""A search's scores made comparable: corrected for their folds, with the leaders and the parameters' importances."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.series import improvements, scored_evaluations, sign_of
from flocktune.orchestrator.analysis.summary import best_of
from flocktune.orchestrator.core.goals import Goals
from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.records import ModelKey
from flocktune.orchestrator.core.strategies.base import Problem, SwarmSettings
from flocktune.orchestrator.core.strategies.calibration import (
    FIT_ROWS,
    Calibration,
    Scale,
    calibrate,
    misfit,
)
from flocktune.orchestrator.core.strategies.gaussian_process import Evidence, Kernel, fold_terms
from flocktune.orchestrator.core.strategies.observations import LARGEST_SCORE, Observations
from flocktune.orchestrator.core.strategies.surrogate import Surrogate
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array
from flocktune.search_spaces.space import space_from_spec

_FEWEST_FOR_A_SURFACE = 10
_LEADERS, _MOST_FINALISTS = 3, 10
_MOST_JOBS = 1500
_PROBES = 1024
_KNEE = 0.03  # the share of real scores that are compressed
_CLIFF = 50  # how many times further from the best a penalty lies than the worst real score
_LEAST_SIGNAL = 0.5  # the surface's deviation over the evaluations, in deviations of a fold's noise

FoldScores = dict[ModelKey, dict[int, float]]


def has_a_best(state: SearchState) -> bool:
    """Whether an evaluation can be shown as the best, or as the nearest miss. Only then are there `Scores`."""
    unstopped = [each for each in scored_evaluations(state) if not each.stopped]
    return any(each.has_whole_scores(state.folds) or not state.goals.constraints for each in unstopped) or (
        state.winner is not None
    )


class Scores:
    """Of a search that `has_a_best`."""

    def __init__(self, state: SearchState) -> None:
        assert state.prepared
        self.state, self.space, self.sign = state, space_from_spec(state.prepared["space"]), sign_of(state)
        self.evaluations = scored = scored_evaluations(state)
        self.complete = [each for each in scored if each.has_whole_scores(state.folds)]
        self.standing = Standing(state)
        self.feasible = [each for each in self.complete if state.keeps_constraints(each)]
        self.confirmed = state.finished and state.fresh_seeds_choose
        self.best = self._best()
        self.untuned = [each for each in self.complete if self.is_defaults(each.number)]  # one at most
        self.needed = max(_FEWEST_FOR_A_SURFACE, min(2 * self.space.dimensions, self.space.size or np.inf))
        fits = len(scored) >= self.needed and len({each.score for each in scored}) > 1
        surface = Surface(self.space, scored, state.folds, self.sign) if fits else None
        self.importances = surface.importances() if surface else None
        self.fold_offsets = (surface.fold_offsets if surface else np.zeros(state.folds)).tolist()

    def of(self, evaluations: Sequence[Evaluation]) -> Array:
        """Mean scores. Those that lack folds are corrected for how hard their own folds are."""
        return clipped([each.score - self._offset_of(each) for each in evaluations])

    def improvements_among(self, evaluations: Sequence[Evaluation]) -> dict[int, float]:
        numbers = [each.number for each in evaluations]
        return improvements(self.state, dict(zip(numbers, self.of(evaluations).tolist(), strict=True)))

    def is_defaults(self, candidate: ModelKey) -> bool:
        return self.state.defaults is not None and candidate == self.state.defaults["evaluation"]

    def leaders(self) -> FoldScores:
        """The best, its rivals and the defaults. Once they are `confirmed`, with the scores of their fresh seeds."""
        state = self.state
        if not self.confirmed:
            rivals = sorted(self.feasible, key=lambda each: -self.sign * each.score)[:_LEADERS]
            return {each.number: each.scores for each in (self.best, *rivals, *self.untuned)}
        assert state.finalists
        defaults = [state.defaults["evaluation"]] if state.defaults else []
        return {
            candidate: {fold: each["score"] for fold, each in state.confirmations[candidate].items() if "score" in each}
            for candidate in (state.winner, *state.finalists[:_MOST_FINALISTS], *defaults)
        }

    def racing(self) -> tuple[Counter[int], int, int]:
        """How many evaluations got each number of folds, the folds possible, and those saved by racing alone."""
        lengths = Counter(len(each.scores) for each in self.evaluations if not (each.pending or each.stopped))
        possible = lengths.total() * self.state.folds
        return lengths, possible, possible - sum(lengths.elements())

    def _offset_of(self, evaluation: Evaluation) -> float:
        folds = evaluation.scores
        return fmean(self.fold_offsets[fold] for fold in folds) if len(folds) < self.state.folds else 0.0

    def _best(self) -> Evaluation:
        number = best_of(self.state)["evaluation"]
        if number is None or (leader := self.state.history.evaluations[number]).failed:
            unstopped = [each for each in self.evaluations if not each.stopped]
            best = max(self.feasible or unstopped, key=lambda each: self.sign * each.score)
            return self.standing.nearest_miss or best
        return leader


def clipped(scores: Sequence[float]) -> Array:
    """So that their differences stay finite."""
    return np.array(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE), dtype=float)


class Surface:
    """The guided swarm's Gaussian process, fitted again to a search of any strategy."""

    def __init__(self, space: Space, evaluations: list[Evaluation], folds: int, sign: int) -> None:
        """`evaluations` all have a score."""
        history = History()
        history.evaluations = _sample(evaluations)
        history.scored = [(index, fold) for index, each in enumerate(history.evaluations) for fold in each.scores]
        history.asked = history.scored
        seen = Observations(
            Problem(space, folds, Goals.of("max" if sign > 0 else "min"), 0, SwarmSettings(), []), history
        )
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
    inputs = seen.inputs[numbers[rows]]
    evidence = Evidence(inputs, seen.embed.columns, terms, values - seen.prior_mean(inputs), misfit(values))
    return Calibration(steering.told, scale, evidence.most_probable(Kernel.typical(seen.problem.space.dimensions)))


def _sample(evaluations: list[Evaluation]) -> list[Evaluation]:
    """Half from the start of the search, which covers the space, and half from all the rest."""
    count = _MOST_JOBS * len(evaluations) // sum(len(each.scores) for each in evaluations)
    if len(evaluations) <= count:
        return evaluations
    half = count // 2
    return evaluations[:half] + [evaluations[each] for each in np.linspace(half, len(evaluations) - 1, half, dtype=int)]
