"""A search's scores made comparable: corrected for their folds, with the leaders and the parameters' importances."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from flocktune.orchestrator.analysis.series import improvements, sign_of
from flocktune.orchestrator.analysis.summary import best_of
from flocktune.orchestrator.analysis.surface import Surface
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.records import Candidate
from flocktune.orchestrator.core.strategies.observations import LARGEST_SCORE
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces.parameters import Array
from flocktune.search_spaces.space import space_from_spec

_FEWEST_FOR_A_SURFACE = 10
_LEADERS, _MOST_FINALISTS = 3, 10

FoldScores = dict[Candidate, dict[int, float]]


def scored_evaluations(state: SearchState) -> list[Evaluation]:
    return [each for each in state.history.evaluations if each.scores and not each.failed]


class Scores:
    """Of a search with at least one scored evaluation."""

    def __init__(self, state: SearchState) -> None:
        assert state.prepared
        self.state, self.space, self.sign = state, space_from_spec(state.prepared["space"]), sign_of(state)
        self.evaluations = scored = scored_evaluations(state)
        self.complete = [each for each in scored if len(each.scores) == state.folds]
        self.confirmed = state.finished and state.dataset is not None  # fresh seeds chose the winner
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

    def is_defaults(self, candidate: Candidate) -> bool:
        return self.state.defaults is not None and candidate == self.state.defaults["evaluation"]

    def leaders(self) -> FoldScores:
        """The best, its rivals and the defaults. Once they are `confirmed`, with the scores of their fresh seeds."""
        state = self.state
        if not self.confirmed:
            rivals = sorted(self.complete, key=lambda each: -self.sign * each.score)[:_LEADERS]
            return {each.number: each.scores for each in (self.best, *rivals, *self.untuned)}
        assert state.finalists and state.defaults
        return {
            candidate: {fold: each["score"] for fold, each in state.confirmations[candidate].items() if "score" in each}
            for candidate in (state.winner, *state.finalists[:_MOST_FINALISTS], state.defaults["evaluation"])
        }

    def racing(self) -> tuple[Counter[int], int, int]:
        """How many evaluations got each number of folds, the folds possible, and those saved. A failure saves none."""
        lengths = Counter(len(each.scores) for each in self.evaluations if not each.pending)
        possible = lengths.total() * self.state.folds
        return lengths, possible, possible - sum(lengths.elements())

    def _offset_of(self, evaluation: Evaluation) -> float:
        folds = evaluation.scores
        return fmean(self.fold_offsets[fold] for fold in folds) if len(folds) < self.state.folds else 0.0

    def _best(self) -> Evaluation:
        number = best_of(self.state)["evaluation"]
        if number is None or (leader := self.state.history.evaluations[number]).failed:
            return max(self.complete or self.evaluations, key=lambda each: self.sign * each.score)
        return leader


def clipped(scores: Sequence[float]) -> Array:
    """So that their differences stay finite."""
    return np.array(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE), dtype=float)
