"""Decides which worker gets which jobs, and what becomes of them when a worker dies.

Each worker is an unbroken chain of Tune trials. A trial ends when there are more jobs for its worker, and the next
brings them to the same process. A worker with nothing to do keeps its trial, which is why Tune never drops it.
"""

import math
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from flocktune.orchestrator.core.messages import Assignment, Crashed, Dispatch, JobEvent, StepReport, WorkerReport
from flocktune.trainer.errors import SearchError
from flocktune.trainer.jobs import Failed, Outcome, Trained

_DEATHS_BEFORE_TRAINING_ALONE = 2
_FAILED_STARTS_PER_WORKER = 5
_HANDOVER_SECONDS = 20.0
_NODE_LOST = re.compile(r"its node (has died|was terminated)")
_HOUR = 3600.0


class JobSource(Protocol):
    """Where jobs come from, and where their news goes."""

    def next_job(self) -> Assignment | None: ...

    def with_checkpoint(self, assignment: Assignment) -> Assignment: ...

    def record(self, events: Sequence[JobEvent]) -> None: ...

    def should_stop(self, report: StepReport) -> bool:
        """Asked once the report is recorded."""
        return False

    def note_worker(self, host: str, device: str) -> None: ...

    def commit(self) -> None: ...


@dataclass(frozen=True)
class Limits:
    workers: int
    in_flight: int | None = None
    cohort: int | None = None
    retries: int = 3
    timeout: float | None = None


@dataclass
class _Slot:
    """The driver's view of one worker."""

    held: dict[str, Assignment] = field(default_factory=dict)
    capacity: int = 0
    device: str | None = None
    dispatch: Dispatch = field(default_factory=Dispatch)
    progressed_at: float = 0.0
    reported_at: float = 0.0


class Dispatcher:
    def __init__(self, source: JobSource, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._source, self._clock = source, clock
        self.limits = limits
        self._slots: dict[str, _Slot] = {}  # by trial
        self._between_trials: deque[_Slot] = deque()
        self._waiting: deque[Assignment] = deque()
        self._stopped: set[str] = set()  # jobs whose workers have yet to end them
        self._deaths: Counter[str] = Counter()
        self._largest_cohort = limits.cohort or math.inf
        self._slowest_step = 0.0
        self._failed_starts = 0
        self.workers_started = 0
        self.busy_seconds = self.ready_seconds = 0.0

    @property
    def busy_workers(self) -> int:
        return sum(bool(slot.held) for slot in self._all_slots())

    @property
    def ready_workers(self) -> int:
        return sum(bool(slot.capacity) for slot in self._all_slots())

    @property
    def all_are_full(self) -> bool:
        """Whether a further worker would have anything to do."""
        ready = [slot for slot in self._all_slots() if slot.capacity]
        below_limit = sum(len(slot.held) for slot in ready) < (self.limits.in_flight or math.inf)
        return below_limit and all(len(slot.held) >= min(slot.capacity, self._largest_cohort) for slot in ready)

    def open_trial(self, trial_id: str) -> Dispatch | None:
        """What a new trial should carry, or None if every worker has one."""
        if self._between_trials:
            self._slots[trial_id] = self._between_trials.popleft()
        elif len(self._slots) < self.limits.workers:
            # Empty, so that no job waits on a worker that Ray can't place.
            self._slots[trial_id] = _Slot(dispatch=Dispatch(workers=self.limits.workers))
        else:
            return None
        return self._slots[trial_id].dispatch

    def receive(self, trial_id: str, report: WorkerReport) -> bool:
        """Take in a report. True means that the trial should end, to let the next one bring jobs or verdicts."""
        if report.refusal:
            raise SearchError(report.refusal)
        slot = self._slots[trial_id]
        events, report.events = report.events, []
        crashes = [each for each in events if isinstance(each, Crashed)]
        events = [each for each in events if not isinstance(each, Crashed)]
        for crash in crashes:
            if crashed := slot.held.pop(crash.key, None):
                events += self._retry_after_death(crashed, crash.error, "its process")
        self._source.record(events)
        self._update(slot, report, events)
        verdicts = {}
        for step in (each for each in events if isinstance(each, StepReport) and each.key in slot.held):
            if (stop := self._source.should_stop(step)) or step.waits:
                verdicts[step.key] = not stop
        self._stopped.update(key for key, goes_on in verdicts.items() if not goes_on)
        # Their scores are in, so if their workers died first they aren't trained again.
        for job in [each for each in self._waiting if each.key in self._stopped]:
            self._waiting.remove(job)
        jobs = self._share_for(slot)
        self._source.commit()
        if not (jobs or verdicts):
            return False
        if not slot.held:
            slot.progressed_at = self._clock()
        slot.held.update({job.key: job for job in jobs})
        assignments = [self._source.with_checkpoint(job) for job in jobs]
        slot.dispatch = Dispatch(assignments, self._timeout(), self.limits.workers, verdicts)
        self._between_trials.append(self._slots.pop(trial_id))
        return True

    def lose(self, trial_id: str, error: str) -> None:
        """A worker died. Its jobs go to other workers, until they have been tried too often."""
        slot = self._slots.pop(trial_id, None)
        if slot is None:
            return
        if _NODE_LOST.search(error):  # through no fault of its jobs
            self._waiting.extendleft(slot.held.values())
            return
        if not slot.capacity:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS_PER_WORKER * self.limits.workers:
                raise SearchError(f"workers keep failing to start:\n{error}")
        hung = bool(slot.held) and self._clock() - slot.progressed_at >= slot.dispatch.timeout
        if hung:
            error = f"timed out after {slot.dispatch.timeout:g} s (search.job_timeout); ray.log shows where it hung"
        elif "low on memory" in error:
            self._largest_cohort = max(1, min(self._largest_cohort, len(slot.held)) // 2)
        failures: list[JobEvent] = []
        for job in slot.held.values():
            if hung and len(slot.held) == 1:
                failures.append(Failed(job.key, error, retry=False))
            else:
                failures += self._retry_after_death(job, error, "its worker")
        self._source.record(failures)
        self._source.commit()

    def _retry_after_death(self, job: Assignment, error: str, what_died: str) -> list[Failed]:
        """Returns its failure, once it has been tried too often."""
        self._deaths[job.key] += 1
        if (deaths := self._deaths[job.key]) > self.limits.retries:
            return [Failed(job.key, f"{what_died} died {deaths} times, last with: {error}", retry=False)]
        self._waiting.appendleft(job)
        return []

    def recall_undelivered(self, trial_id: str) -> None:
        """The trial still has no worker. If it has waited long, its worker went with its node between two trials."""
        slot = self._slots.get(trial_id)
        if slot and slot.held and self._clock() - slot.reported_at > _HANDOVER_SECONDS:
            self._waiting.extendleft(slot.held.values())
            slot.dispatch.assignments = []
            self._slots[trial_id] = _Slot()

    def recall_all(self) -> None:
        """Every worker is gone, through no fault of its jobs."""
        self._waiting.extendleft(job for slot in self._all_slots() for job in slot.held.values())
        self._slots.clear()
        self._between_trials.clear()

    def _all_slots(self) -> list[_Slot]:
        return [*self._slots.values(), *self._between_trials]

    def _update(self, slot: _Slot, report: WorkerReport, events: list[JobEvent]) -> None:
        now = self._clock()
        slot.dispatch.assignments = []
        for event in events:
            if isinstance(event, Outcome):
                slot.held.pop(event.key, None)
                self._stopped.discard(event.key)
            if isinstance(event, Trained):
                self._slowest_step = max(self._slowest_step, now - slot.progressed_at, report.longest_step)
        # Jobs that the worker doesn't know were left in a process that Tune has replaced.
        self._waiting.extendleft([slot.held.pop(key) for key in slot.held.keys() - report.held])
        if slot.capacity:
            self.ready_seconds += now - slot.reported_at
            self.busy_seconds += report.busy
        elif report.capacity:
            self.workers_started += 1
            self._failed_starts = 0
        if report.device and report.device != slot.device:
            slot.device = report.device
            self._source.note_worker(report.host, report.device)
        slot.capacity, slot.reported_at, slot.progressed_at = report.capacity, now, now - report.stalled

    def _share_for(self, slot: _Slot) -> list[Assignment]:
        full = self._full_load(slot)
        room = full - len(slot.held)
        # A trial costs the driver milliseconds, so a large stack is topped up several jobs at a time.
        if room < max(1, (full + 2) // 5) or any(map(self._is_suspect, slot.held.values())):
            return []
        ready = [each for each in self._all_slots() if each.capacity]
        in_flight = sum(len(each.held) for each in ready) + len(self._waiting)
        idle = sum(not each.held for each in ready if each is not slot)
        # Look ahead for the idle workers too, or the first to ask would take all of a small batch of jobs.
        wanted = room + idle * full if full > 1 else room
        while len(self._waiting) < wanted and in_flight < (self.limits.in_flight or math.inf):
            if (job := self._source.next_job()) is None:
                room = min(room, math.ceil(in_flight / len(ready)) - len(slot.held))
                break
            self._waiting.append(job)
            in_flight += 1
        if self._waiting and self._is_suspect(self._waiting[0]):
            return [] if slot.held else [self._waiting.popleft()]
        jobs: list[Assignment] = []
        while self._waiting and len(jobs) < room and not self._is_suspect(self._waiting[0]):
            jobs.append(self._waiting.popleft())
        return jobs

    def _full_load(self, slot: _Slot) -> int:
        # A quarter more than the stack holds, so that it refills from the worker's own queue between trials.
        load = min(slot.capacity + slot.capacity // 4, self._largest_cohort)
        if self.limits.in_flight:
            # By capacity, so that a small GPU holds up no jobs that a large one has room for.
            total = sum(each.capacity for each in self._all_slots())
            load = min(load, math.ceil(self.limits.in_flight * slot.capacity / max(1, total)))
        return int(load)

    def _is_suspect(self, job: Assignment) -> bool:
        """A job that may be what kills its workers trains alone, so that it takes no others with it."""
        return self._deaths[job.key] >= min(_DEATHS_BEFORE_TRAINING_ALONE, max(1, self.limits.retries))

    def _timeout(self) -> float:
        if self.limits.timeout:
            return self.limits.timeout
        return max(_HOUR, 20 * self._slowest_step) if self._slowest_step else 24 * _HOUR
