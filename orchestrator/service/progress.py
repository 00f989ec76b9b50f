"""How far a running search has come."""

import time
from dataclasses import dataclass

from flocktune.orchestrator.analysis.summary import leader_of
from flocktune.orchestrator.core.budget import Budget
from flocktune.orchestrator.execution.dispatcher import Dispatcher
from flocktune.orchestrator.storage.state import SearchState


@dataclass(frozen=True)
class Progress:
    stage: str
    evaluations: int
    folds: int
    share: float  # of the budget
    best: float | None
    best_is_partial: bool
    busy_workers: int
    workers: int
    seconds_left: float | None
    notes: list[str]


class ProgressMeter:
    def __init__(self, state: SearchState, budget: Budget) -> None:
        self._state, self._budget = state, budget
        self._share_at_start = self._share()

    def read(self, stage: str | None, dispatcher: Dispatcher | None, workers: int) -> Progress:
        state, share = self._state, self._share()
        started = dispatcher is not None and state.working_since is not None
        stage = stage or ("starting workers" if not started else "finishing" if state.finalists else "searching")
        seconds_left = None
        if stage == "searching" and state.working_since and share > self._share_at_start:
            seconds_left = (time.time() - state.working_since) * (1 - share) / (share - self._share_at_start)
        leader = leader_of(state)
        return Progress(
            stage,
            self._evaluations(),
            state.history.folds_trained,
            share,
            leader["score"] if leader else None,
            leader is not None and leader["folds"] < state.folds,
            dispatcher.busy_workers if dispatcher else 0,
            workers,
            seconds_left,
            state.prepared["notes"] if state.prepared else [],
        )

    def _evaluations(self) -> int:
        """Those with a result."""
        evaluations = self._state.history.evaluations
        in_flight = [evaluations[number] for number in {number for number, _ in self._state.history.in_flight}]
        own = len(evaluations) - self._state.history.given_evaluations
        return own - sum(not (each.scores or each.errors) for each in in_flight)

    def _share(self) -> float:
        budget = self._budget
        spent = (self._evaluations(), self._state.history.folds_trained, self._state.seconds)
        limits = (budget.max_evaluations, budget.max_folds, budget.max_time)
        return min(1.0, max(amount / limit for amount, limit in zip(spent, limits, strict=True) if limit))
