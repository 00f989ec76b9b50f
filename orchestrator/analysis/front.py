"""The evaluations against a search's objectives and constraints: the feasible, the front and the nearest miss."""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import TypedDict

from flocktune.orchestrator.core.goals import Mode
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.records import Json, Metrics
from flocktune.orchestrator.storage.state import SearchState


class Member(TypedDict):
    evaluation: int
    params: Json
    metrics: Metrics  # its means of the objectives and the constrained metrics


class GoalSummary(TypedDict):
    metrics: dict[str, Mode]
    constraints: dict[str, dict[str, float]]
    feasible_evaluations: int
    refuted: list[int]  # the finalists that kept the constraints in the search, but not with fresh seeds
    nearest_miss: Member | None  # only while none is feasible
    best: Metrics | None
    defaults: Metrics | None


class Standing:
    """Only an evaluation with all its folds, trained in full, is judged."""

    def __init__(self, state: SearchState) -> None:
        self.state, self.goals = state, state.goals

    @cached_property
    def whole(self) -> list[Evaluation]:
        return [each for each in self.state.history.evaluations if each.has_whole_scores(self.state.folds)]

    @cached_property
    def feasible(self) -> list[Evaluation]:
        return [each for each in self.whole if self.state.keeps_constraints(each)]

    @cached_property
    def front(self) -> list[Evaluation]:
        """Best score first, by the search's means. Empty with one objective."""
        return _distinct(self.goals.front(self.feasible, self.state.folds)) if self.has_front else []

    @property
    def has_front(self) -> bool:
        return len(self.goals.objectives) > 1

    @property
    def contenders(self) -> list[Evaluation]:
        """Those that may win, best score first."""
        sign = self.goals.sign(self.goals.first)
        return self.front or _distinct(sorted(self.feasible, key=lambda each: -sign * each.score))

    @cached_property
    def misses(self) -> list[Evaluation]:
        """Those that break a constraint, the nearest first."""
        missed = [each for each in self.whole if not self.state.keeps_constraints(each)]
        return sorted(missed, key=lambda each: self.goals.excess(self.deciding_means(each)))

    @property
    def nearest_miss(self) -> Evaluation | None:
        return None if self.feasible else next(iter(self.misses), None)

    def deciding_means(self, evaluation: Evaluation) -> Metrics:
        """The search's, unless it is those of the fresh seeds that break a constraint."""
        searched, repeated = self.goals.means(evaluation), self.state.repeated_means(evaluation.number)
        return repeated if repeated and self.goals.broken(repeated) and not self.goals.broken(searched) else searched

    def member(self, evaluation: Evaluation) -> Member:
        return {
            "evaluation": evaluation.number,
            "params": evaluation.params,
            "metrics": self.deciding_means(evaluation),
        }

    def marks(self) -> dict[int, dict[str, bool]]:
        """By evaluation: whether it is on the `front`, if there is one, and once it is whole, whether `feasible`."""
        front, feasible = ({each.number for each in some} for some in (self.front, self.feasible))
        marks = {
            each.number: {"front": each.number in front} if self.has_front else {}
            for each in self.state.history.evaluations
        }
        for each in self.whole if self.goals.constraints else ():
            marks[each.number]["feasible"] = each.number in feasible
        return marks

    def defaults_means(self) -> Metrics | None:
        if (defaults := self.state.defaults) is None:
            return None
        own = (self.deciding_means(each) for each in self.whole if each.number == defaults["evaluation"])
        return next(own, None) or self.state.repeated_means(defaults["evaluation"])

    def defaults_match(self, winner: Evaluation) -> bool:
        """Whether they keep the constraints, and are no worse on any objective besides the score."""
        goals, means = self.goals, self.defaults_means()
        if means is None or goals.broken(means):
            return False
        pairs = zip(goals.gains(means)[1:], goals.gains(goals.means(winner))[1:], strict=True)
        return all(theirs >= own for theirs, own in pairs)

    def summary(self, best: int | None) -> GoalSummary | None:
        """None where the score is all that counts."""
        state, goals = self.state, self.goals
        if goals.is_plain:
            return None
        means = None
        if best is not None:
            is_confirmed = state.confirmed_score(best) is not None
            means = state.repeated_means(best) if is_confirmed else goals.means(state.history.evaluations[best])
        return {
            "metrics": dict(goals.objectives),
            "constraints": {name: dict(bounds) for name, bounds in goals.constraints.items()},
            "feasible_evaluations": len(self.feasible),
            "refuted": sorted(state.refuted),
            "nearest_miss": self.member(self.nearest_miss) if self.nearest_miss else None,
            "best": means,
            "defaults": self.defaults_means(),
        }


def _distinct(evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    """The first of those with the same parameters."""
    found: dict[str, Evaluation] = {}
    for each in evaluations:
        found.setdefault(json.dumps(each.params, sort_keys=True), each)
    return list(found.values())
