"""What a search is after: its objectives, and the constraints that a winner must keep."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, Self

from flocktune.orchestrator.core.history import Evaluation, exact_mean

Mode = Literal["max", "min"]
Bounds = Mapping[str, float]  # "min", "max" or both; a value on a bound keeps it

MAX_OBJECTIVES = 4
MAX_CONSTRAINTS = 8
UNNAMED = "score"


@dataclass(frozen=True)
class Goals:
    """The first objective is the score. The others, and the constrained metrics, are among a job's metrics.

    An evaluation is judged by its means over its folds.
    """

    objectives: Mapping[str, Mode]
    constraints: Mapping[str, Bounds] = field(default_factory=dict)

    @classmethod
    def of(cls, mode: Mode | Mapping[str, Mode], constraints: Mapping[str, Bounds] | None = None) -> Self:
        """From what a user gave, checked."""
        objectives = dict(mode) if isinstance(mode, Mapping) else {UNNAMED: mode}
        if not 1 <= len(objectives) <= MAX_OBJECTIVES:
            raise ValueError(f"a search has 1 to {MAX_OBJECTIVES} objectives, got {len(objectives)}")
        for name, direction in objectives.items():
            if direction not in ("max", "min"):
                whose = f"the mode of {name}" if isinstance(mode, Mapping) else "mode"
                raise ValueError(f"{whose} must be 'max' or 'min', got {direction!r}")
        constraints = {} if constraints is None else constraints
        if not isinstance(constraints, Mapping):
            raise ValueError(f"constraints must be like {{'latency': {{'max': 20}}}}, got {constraints!r}")
        if len(constraints) > MAX_CONSTRAINTS:
            raise ValueError(f"a search has at most {MAX_CONSTRAINTS} constraints, got {len(constraints)}")
        if unnamed := [name for name in [*objectives, *constraints] if not isinstance(name, str)]:
            raise ValueError(f"a metric's name must be text, got {unnamed[0]!r}")
        return cls(objectives, {name: _checked(name, bounds) for name, bounds in constraints.items()})

    @property
    def first(self) -> str:
        return next(iter(self.objectives))

    @property
    def names(self) -> list[str]:
        """The metrics that a whole training must give."""
        return list({**self.objectives, **self.constraints})

    @property
    def is_plain(self) -> bool:
        """Whether the score is all that counts."""
        return len(self.objectives) == 1 and not self.constraints

    def sign(self, name: str) -> int:
        """1 if more of this metric is better, else -1."""
        if name in self.objectives:
            return 1 if self.objectives[name] == "max" else -1
        return -1 if "max" in self.constraints[name] else 1

    def means(self, evaluation: Evaluation) -> dict[str, float]:
        """Of each of `names` that all its scored folds gave."""
        folds = [{**evaluation.metrics[fold], self.first: score} for fold, score in evaluation.scores.items()]
        given = [name for name in self.names if folds and all(name in each for each in folds)]
        return {name: exact_mean([each[name] for each in folds]) for name in given}

    def broken(self, values: Mapping[str, float]) -> list[str]:
        """The constraints that these values break, or have no value for."""
        return [
            name
            for name, bounds in self.constraints.items()
            if not bounds.get("min", -math.inf) <= values.get(name, math.nan) <= bounds.get("max", math.inf)
        ]

    def excess(self, values: Mapping[str, float]) -> float:
        """How far these values lie beyond the bounds, each as a share of its bound. 0 if they keep them all."""
        return sum(
            min(
                abs(values.get(name, math.inf) - bound) / (abs(bound) or 1) for bound in self.constraints[name].values()
            )
            for name in self.broken(values)
        )

    def is_feasible(self, evaluation: Evaluation) -> bool:
        return not self.constraints or not self.broken(self.means(evaluation))

    def gains(self, values: Mapping[str, float]) -> tuple[float, ...]:
        """The objectives, each signed so that higher is better. One without a value is the worst."""
        return tuple(self.sign(name) * values[name] if name in values else -math.inf for name in self.objectives)

    def front(self, evaluations: Iterable[Evaluation], folds: int) -> list[Evaluation]:
        """The feasible evaluations with all their folds that no other dominates, best score first."""
        archive = Archive(self)
        for each in evaluations:
            if each.has_whole_scores(folds):
                archive.offer(each)
        return archive.members()


class Archive:
    """The feasible, non-dominated ones among the evaluations offered."""

    def __init__(self, goals: Goals) -> None:
        self._goals = goals
        self._members: list[tuple[tuple[float, ...], Evaluation]] = []

    def offer(self, evaluation: Evaluation) -> bool:
        """Returns whether it adds anything. One that only equals a member joins, but adds nothing."""
        gains = self._goals.gains(means := self._goals.means(evaluation))
        if self._goals.broken(means) or any(dominates(theirs, gains) for theirs, _ in self._members):
            return False
        is_new = all(theirs != gains for theirs, _ in self._members)
        self._members = [*(each for each in self._members if not dominates(gains, each[0])), (gains, evaluation)]
        return is_new

    def members(self) -> list[Evaluation]:
        return [each for _, each in sorted(self._members, key=lambda each: (each[0], -each[1].number), reverse=True)]


def dominates(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    return first > second and all(mine >= theirs for mine, theirs in zip(first, second, strict=True))


def _checked(name: str, bounds: Bounds) -> dict[str, float]:
    if not (isinstance(bounds, Mapping) and bounds and bounds.keys() <= {"min", "max"}):
        raise ValueError(f"the constraint on {name} takes min, max or both, as in {{'max': 20}}; got {bounds!r}")
    for side, bound in bounds.items():
        if isinstance(bound, bool) or not (isinstance(bound, Real) and math.isfinite(bound)):
            raise ValueError(f"the {side} of {name} must be a finite number, got {bound!r}")
    if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        raise ValueError(f"the min of {name}, {bounds['min']}, is above its max, {bounds['max']}")
    return {side: float(bound) for side, bound in bounds.items()}
