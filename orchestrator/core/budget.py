"""The limits of a search, and how much of them is left."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

from flocktune.orchestrator.core.history import History


@dataclass(frozen=True)
class Budget:
    """The first limit reached ends the search. None means no limit."""

    max_evaluations: int | None = None
    max_folds: int | None = None
    max_time: float | None = None  # seconds
    patience: int | None = None  # evaluations without an improvement

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if value is not None and not value > 0:
                raise ValueError(f"{limit.name} must be above 0, got {value!r}")
            if value is not None and limit.name != "max_time" and value % 1:
                raise ValueError(f"{limit.name} must be a whole number, got {value!r}")

    def folds_left(self, history: History) -> float:
        return (self.max_folds or math.inf) - history.folds_asked + history.given_folds

    def is_out_of_time(self, clock: Callable[[], float]) -> bool:
        return self.max_time is not None and clock() >= self.max_time

    def allows_a_move(self, history: History, points: int, since_improvement: Callable[[], int]) -> bool:
        """Patience starts after the `points` that the search was given. `since_improvement` counts evaluations."""
        own = len(history.evaluations) - history.given_evaluations
        if own >= (self.max_evaluations or math.inf):
            return False
        return not self.patience or len(history.evaluations) < points or min(own, since_improvement()) < self.patience
