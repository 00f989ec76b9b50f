"""Jobs that repeat an earlier job's curve, as when a seeded training doesn't feel the change in its parameters."""

import math
from collections import defaultdict

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.records import StepRecord
from flocktune.orchestrator.core.strategies.base import Problem

CHECK_GROWTH = 16  # one twin may go on, and one more each time that their number has grown this many times
RECENT = 20  # evaluations

_Job = tuple[int, int]  # evaluation and fold
_Mark = tuple[int, int, float, float]  # a fold and a rung's step, the score before it, and the score at it


class Twins:
    """A twin has the same two scores as an earlier job, at a rung and just before. A flat curve makes no twin."""

    def __init__(self, problem: Problem, history: History) -> None:
        self._problem, self._history, self._read = problem, history, 0
        self._last_scores: dict[_Job, float] = {}
        self._rung_scores: dict[_Job, dict[int | None, float]] = defaultdict(dict)  # None is the end
        self._firsts: dict[_Mark, _Job] = {}
        self._originals: dict[_Job, _Job] = {}  # by twin
        self._checks: list[_Job] = []  # the twins that went on
        self._latest = -RECENT - 1

    def is_redundant(self, report: StepRecord) -> bool:
        """Whether this report at a rung shows a twin, which can only end as its original does."""
        self._update()
        job = report["evaluation"], report["fold"]
        if job in self._originals or not self._original_of(job, self._mark(job, report["step"], report["score"])):
            return False
        return len(self._checks) > math.log(len(self._originals) + 1, CHECK_GROWTH) and self._end_alike()

    def redundant(self) -> list[int]:
        """The evaluations that aren't worth another training."""
        self._update()
        return [number for number, _ in self._originals] if self._end_alike() else []

    def are_recent(self) -> bool:
        """If so, the swarm's steps are too short to change a training."""
        self._update()
        return len(self._history.evaluations) - self._latest <= RECENT and self._end_alike()

    def _end_alike(self) -> bool:
        """Not if scores are coarse enough to agree by chance, or a parameter acts only late, as a decay may."""
        return all(
            self._rung_scores[self._originals[job]].get(step, score) == score
            for job in self._checks
            for step, score in self._rung_scores[job].items()
        )

    def _mark(self, job: _Job, step: int, score: float) -> _Mark | None:
        before = self._last_scores.get(job, score)
        return None if before == score else (job[1], step, before, score)

    def _original_of(self, job: _Job, mark: _Mark | None) -> _Job | None:
        original = self._firsts.get(mark) if mark else None
        return None if original == job or self._history.evaluations[job[0]].revives is not None else original

    def _update(self) -> None:
        if not self._problem.goals.is_plain:
            return  # a twin may differ in another metric
        readings, self._read = self._history.readings[self._read :], len(self._history.readings)
        for number, fold, step, score, _, stop in readings:
            job = number, fold
            if step is None or step in self._problem.rungs:
                self._rung_scores[job][step] = score
                if step and job not in self._originals and (mark := self._mark(job, step, score)):
                    if original := self._original_of(job, mark):
                        self._originals[job], self._latest = original, max(self._latest, number)
                        self._checks += [] if stop else [job]
                    self._firsts.setdefault(mark, job)
            self._last_scores[job] = score
