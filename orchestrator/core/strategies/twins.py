"""Jobs that repeat an earlier job's curve, as when a seeded training doesn't feel the change in its parameters."""

from collections import defaultdict

import numpy as np

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.records import StepRecord
from flocktune.orchestrator.core.strategies.base import Problem

NEAR = 0.25  # the root mean square of two positions' differences
RECENT = 20  # evaluations

_Job = tuple[int, int]  # evaluation and fold
_Mark = tuple[int, int, float, float]  # a fold and a rung's step, the score before it, and the score at it


class Twins:
    """A twin has the same two scores as an earlier job, at a rung and just before. A flat curve makes no twin.

    Coarse scores may agree by chance, and a parameter such as a decay may act only late. So a twin is redundant only
    once some pair has ended alike, while none has parted, and only if its parameters are near its original's.
    """

    def __init__(self, problem: Problem, history: History) -> None:
        self._problem, self._history, self._read = problem, history, 0
        self._last_scores: dict[_Job, float] = {}
        self._rung_scores: dict[_Job, dict[int | None, float]] = defaultdict(dict)  # None is the end
        self._firsts: dict[_Mark, _Job] = {}
        self._partners: dict[_Job, list[_Job]] = defaultdict(list)  # a twin's original, and an original's twins
        self._near: dict[int, int] = {}  # by the evaluation of a near twin, that of its original
        self._have_ended_alike = self._have_parted = False

    def is_redundant(self, report: StepRecord) -> bool:
        """Whether this report at a rung shows a job that would only end as an earlier one does."""
        if not self._are_trusted():
            return False
        job = report["evaluation"], report["fold"]
        original = self._original_of(job, self._mark(job, report["step"], report["score"]))
        return original is not None and original[0] not in self._history.failed and self._are_near(job, original)

    def redundant(self) -> list[int]:
        """The evaluations that aren't worth another training."""
        pairs = self._near.items() if self._are_trusted() else ()
        return [twin for twin, original in pairs if original not in self._history.failed]

    def recent_share(self) -> float:
        """Of the latest evaluations. Above 0, the swarm's steps are too short to change a training."""
        count = len(self._history.evaluations)
        return len(self._near.keys() & range(count - RECENT, count)) / RECENT if self._are_trusted() else 0.0

    def _are_trusted(self) -> bool:
        self._update()
        return self._have_ended_alike and not self._have_parted

    def _are_near(self, job: _Job, other: _Job) -> bool:
        space, evaluations = self._problem.space, self._history.evaluations
        gaps = np.subtract(*space.snap(np.array([evaluations[number].position for number, _ in (job, other)])))
        return not gaps[space.unordered].any() and bool(np.mean(gaps**2) <= NEAR**2)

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
        for number, fold, step, score, *_ in readings:
            if step is None or step in self._problem.rungs:
                self._compare((number, fold), step, score)
            self._last_scores[number, fold] = score

    def _compare(self, job: _Job, step: int | None, score: float) -> None:
        self._rung_scores[job][step] = score
        for partner in self._partners[job]:
            if (theirs := self._rung_scores[partner].get(step)) is not None:
                self._have_parted |= theirs != score
                self._have_ended_alike |= step is None and theirs == score
        if step and (mark := self._mark(job, step, score)):
            if (original := self._original_of(job, mark)) and original not in self._partners[job]:
                self._partners[job].append(original)
                self._partners[original].append(job)
                if self._are_near(job, original):
                    self._near[job[0]] = original[0]
            self._firsts.setdefault(mark, job)
