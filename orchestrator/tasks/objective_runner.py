"""Runs the jobs of a user's function or command on a worker: their steps, their checkpoints and their time limit."""

import logging
import math
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from flocktune.orchestrator.analysis.series import is_kept
from flocktune.orchestrator.core.halving import EXTRA_REPORTS, rungs_for
from flocktune.orchestrator.core.messages import (
    Assignment,
    Crashed,
    Incomplete,
    JobEvent,
    LoggedBatch,
    StepReport,
    Stopped,
    StoredFolder,
)
from flocktune.orchestrator.core.records import Metrics
from flocktune.orchestrator.own_code.mlflow_capture import MlflowCapture
from flocktune.orchestrator.own_code.program import MAX_METRICS, End, Program, Report, Start
from flocktune.orchestrator.own_code.workplace import Workplace
from flocktune.orchestrator.storage.logged_batches import store_batch
from flocktune.orchestrator.storage.snapshots import Snapshots
from flocktune.orchestrator.tasks.base import Runner, WorkerContext
from flocktune.trainer.jobs import Failed, Outcome, Trained

_TICK_SECONDS = 0.25
_VERDICT_SECONDS = 10.0  # a driver that is held up, as by S3, holds up no training for longer
_BATCH_SECONDS = 5.0
_WHOLE_CURVE_STEPS = 1024  # later steps are thinned

logger = logging.getLogger(__name__)

type Work[Result] = Generator[list[JobEvent], None, Result]  # it yields what is news, and at least every tick
ProgramFactory = Callable[[WorkerContext, Workplace, Mapping[str, str]], Program]  # the last is its environment


@dataclass(frozen=True)
class ObjectiveRun:
    """What a worker is told of the objective."""

    make_program: ProgramFactory
    directory: Path
    metric: str
    needed: tuple[str, ...]  # besides it: the further objectives and the constrained metrics
    max_steps: int | None
    store: str | None  # the search's in MLflow


@dataclass
class _Attempt:
    job: Assignment
    directory: Path
    snapshots: Snapshots
    step: int = 0
    reports: list[tuple[int, Metrics]] = field(default_factory=list)  # those that the driver is told
    latest: Metrics = field(default_factory=dict)  # the last value of each metric
    longest_step: float = 0.0
    goes_on: bool | None = None  # the driver's last verdict
    logged_at: float = field(default_factory=time.monotonic)
    logged_metrics: set[str] = field(default_factory=set)
    started: float = field(default_factory=time.monotonic)  # as if it had never been interrupted or held up

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


class ObjectiveRunner(Runner):
    capacity = 1

    def __init__(self, objective: ObjectiveRun, worker: WorkerContext) -> None:
        self._objective, self._files = objective, worker.run_files
        os.chdir(worker.resolver.path(objective.directory))  # for the credentials of its .env file
        self._workplace = Workplace()
        self._capture = MlflowCapture(self._workplace.folder, objective.store)
        self._waiting: deque[Assignment] = deque()
        self._attempt: _Attempt | None = None
        self._work: Iterator[list[JobEvent]] | None = None
        self._timeout = math.inf
        try:
            self._program = objective.make_program(worker, self._workplace, self._capture.variables())
            self._program.load()
        except BaseException:
            self.close()
            raise
        self.device = self._program.device

    @property
    def held(self) -> int:
        return len(self._waiting) + bool(self._work)

    def add(self, assignment: Assignment) -> None:
        self._waiting.append(assignment)

    def take_verdict(self, key: str, goes_on: bool) -> None:
        if (attempt := self._attempt) and attempt.job.key == key and attempt.goes_on is not False:
            attempt.goes_on = goes_on

    def advance_within(self, timeout: float) -> list[JobEvent]:
        """It needs no watchdog, since only the job's process has to end."""
        self._timeout = timeout
        return self.advance()

    def advance(self) -> list[JobEvent]:
        self._work = self._work or self._run(self._waiting.popleft())
        events = next(self._work)
        if events and isinstance(events[-1], Outcome):
            self._work, self._attempt, self.device = None, None, self._program.device
        return events

    def close(self) -> None:
        self._capture.close()
        self._workplace.close()

    def _run(self, job: Assignment) -> Work[None]:
        assert self._files
        self._program.load()
        (directory := self._workplace.folder / job.key).mkdir()
        self._attempt = attempt = _Attempt(job, directory, Snapshots(self._files, job.key, job.params, directory))
        try:
            outcome = yield from self._train(attempt)
            stored = self._keep_or_discard(attempt, outcome)
        except OSError as error:
            outcome, stored = Failed(job.key, _storage_error(error)), []
        logged = self._send_logged(attempt, is_last=True)
        shutil.rmtree(directory, ignore_errors=True)
        yield [*logged, *stored, outcome]

    def _train(self, attempt: _Attempt) -> Work[Outcome]:
        job = attempt.job
        if job.was_begun and (snapshot := attempt.snapshots.restore()):
            attempt.step, attempt.reports = snapshot["step"], snapshot["reports"]
            attempt.latest = {name: value for _, metrics in attempt.reports for name, value in metrics.items()}
            attempt.started = time.monotonic() - (seconds := snapshot.get("seconds", 0.0))
            yield [
                StepReport(job.key, step, metrics, seconds=seconds * step / attempt.step)
                for step, metrics in attempt.reports
            ]
            if snapshot["result"]:  # it had ended, and only its outcome was lost
                return self._outcome(attempt, End(snapshot["result"]), seconds)
        assert job.fold is not None
        needed = self._objective.needed
        self._program.start(Start(job.key, job.params, job.fold, job.seed, attempt.directory, attempt.step, needed))
        last: list[JobEvent] = []  # the last report, while it is one of those that are thinned out
        while isinstance(news := (yield from self._next_news(attempt)), Report):
            try:
                last = yield from self._take_report(attempt, news)
            except OSError as error:
                return Failed(job.key, self._program.abort(_storage_error(error)))
        yield last
        if news is None:
            cause = f"timed out after {self._timeout:g} s (search.job_timeout)"
            return Failed(job.key, self._program.abort(cause), retry=False)
        return self._outcome(attempt, news, attempt.seconds)

    def _next_news(self, attempt: _Attempt) -> Work[Report | End | None]:
        """None if none comes in time."""
        waited = 0.0  # by the job alone, without what is sent meanwhile
        while waited < self._timeout:
            started = time.monotonic()
            news = self._program.listen(_TICK_SECONDS)
            waited += time.monotonic() - started
            is_due = time.monotonic() - attempt.logged_at > _BATCH_SECONDS
            if news:
                attempt.longest_step = max(attempt.longest_step, waited)
            if is_due or not news:
                yield self._send_logged(attempt, is_last=False) if is_due else []
            if news:
                return news
        return None

    def _take_report(self, attempt: _Attempt, report: Report) -> Work[list[JobEvent]]:
        """Returns the report if the driver wasn't told it."""
        attempt.step += 1
        job, step, max_steps = attempt.job, attempt.step, self._objective.max_steps or math.inf
        # A needed metric may be reported only once. It must outlast an interruption, and count at every rung.
        is_news = any(name in report.metrics and name not in attempt.latest for name in self._objective.needed)
        attempt.latest |= report.metrics
        carried = self._objective.needed if step in rungs_for(self._objective.max_steps) else ()
        metrics = {name: attempt.latest[name] for name in carried if name in attempt.latest} | report.metrics
        event = StepReport(job.key, step, metrics, step in job.rungs and attempt.goes_on is not False, attempt.seconds)
        if is_told := event.waits or is_news or step <= _WHOLE_CURVE_STEPS or is_kept(step):
            attempt.reports.append((step, metrics))
        if event.waits:
            attempt.goes_on = None
        yield [event] * is_told
        deadline = time.monotonic() + _VERDICT_SECONDS
        while event.waits and attempt.goes_on is None and time.monotonic() < deadline:
            time.sleep(0.001)
            yield []
        attempt.started = time.monotonic() - event.seconds
        goes_on = attempt.goes_on is not False and step <= max_steps + EXTRA_REPORTS
        # A job that came back at its last step would run no epoch, which few scripts expect.
        if report.checkpoint and goes_on and step < max_steps:
            attempt.snapshots.save(step, attempt.reports + [(step, metrics)] * (not is_told), seconds=event.seconds)
        self._program.answer(goes_on)
        return [event] * (not is_told)

    def _outcome(self, attempt: _Attempt, end: End, seconds: float) -> Outcome:
        key, metric = attempt.job.key, self._objective.metric
        if attempt.goes_on is False:
            return Stopped(key)
        if end.error is not None:
            return (Crashed if end.crashed else Failed)(key, end.error)
        values = attempt.latest | end.returned
        if metric not in values:
            reported = f". It reported {', '.join(list(attempt.latest)[:10])}" * bool(attempt.latest)
            return Failed(key, (end.unscored or f"the objective gave no {metric!r}") + reported, retry=False)
        goals = [metric, *self._objective.needed]
        if diverged := [name for name in goals if not math.isfinite(values.get(name, 0))]:
            return Failed(key, f"{diverged[0]} is {values[diverged[0]]}, not a finite number", retry=False)
        if missing := [name for name in goals if name not in values]:
            return Incomplete(
                key,
                f"the objective gave no number for {', '.join(map(repr, missing))}, which objective.metrics or "
                f"objective.constraints names. It gave {', '.join(list(values)[:10])}",
            )
        names = [name for name in dict.fromkeys([*goals, *end.returned, *values]) if math.isfinite(values[name])]
        self.longest_step = max(self.longest_step, attempt.longest_step)
        metrics = {name: values[name] for name in names[:MAX_METRICS]}
        return Trained(key, metrics, curve=[], seconds=seconds, confusion=[])

    def _keep_or_discard(self, attempt: _Attempt, outcome: Outcome) -> list[JobEvent]:
        snapshots = attempt.snapshots
        if isinstance(outcome, Trained) and any(attempt.directory.glob("*")):
            size = snapshots.save(attempt.step, attempt.reports, outcome.metrics, outcome.seconds)
            return [StoredFolder(outcome.key, snapshots.attempt, size)]
        # An error with no new checkpoint before it may come of the last one, so the next try starts afresh.
        is_suspect = type(outcome) in (Failed, Incomplete) and attempt.job.was_begun and not snapshots.has_saved
        if is_suspect:
            with suppress(OSError):
                snapshots.discard()
        return []

    def _send_logged(self, attempt: _Attempt, is_last: bool) -> list[JobEvent]:
        assert self._files
        calls, key, attempt.logged_at = self._capture.calls, attempt.job.key, time.monotonic()
        batch = calls.take_batch(is_last)
        try:
            name = store_batch(self._files, key, batch, calls.artifacts if is_last else None, self._program.secrets)
        except OSError as error:
            logger.warning("What %s logged to MLflow is lost: %s", key, error)
            name = None
        if is_last:
            shutil.rmtree(calls.artifacts, ignore_errors=True)
        new_metrics = {each[0] for each in batch["metrics"]} - attempt.logged_metrics
        attempt.logged_metrics |= new_metrics
        return [LoggedBatch(key, name, sorted(new_metrics)[:MAX_METRICS])] if name else []


def _storage_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    return f"the job's folder can't be kept in the run folder: {where}{error.strerror or error}"
