"""All the jobs of a search in order: the study's, then the finishing step's."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from flocktune.orchestrator.core.history import Job
from flocktune.orchestrator.core.messages import (
    Assignment,
    Incomplete,
    JobEvent,
    JobName,
    LoggedBatch,
    StepReport,
    StoredFolder,
)
from flocktune.orchestrator.core.records import LeaderRecord
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.execution.dispatcher import JobSource
from flocktune.orchestrator.service.failures import Backoff, BreakdownWatch
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.tasks.base import Task
from flocktune.trainer.files.locations import Location, children
from flocktune.trainer.files.output import write_durably
from flocktune.trainer.jobs import Checkpoint, Failed, Outcome, Trained

_LEADER_INTERVAL = 1.0  # seconds; a ranking can cost a model fit
_LONGEST_ERROR = 6000


class SearchJobs(JobSource):
    def __init__(
        self, task: Task, recorder: Recorder, study: Study, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._recorder, self._state, self._study, self._clock = recorder, recorder.state, study, clock
        self._finishing, self._retries = task.finishing(task.config, recorder, study), task.config.search.retries
        self._in_flight: dict[str, Job | None] = {}  # by key; None for one of the finishing step
        self._backoff, self._watch = Backoff(clock), BreakdownWatch(study.history, study.problem.space)
        self._given_up: set[int] | None = set()  # after errors; None once they have had their last chance
        study.reopen()  # their cause may have been mended since
        self._ranked_at, self._ranked_after = 0.0, (0, 0)
        self._checkpoints = set(children(recorder.folder.checkpoints))  # on S3, asking for each job would be slow
        self._begun = {each.name for each in children(recorder.folder.jobs)}
        self._stopped: set[str] = set()  # until their workers have ended them
        self._incomplete: set[int] = set()  # the evaluations whose jobs lacked a needed metric
        self._tidied_at = 0.0

    @property
    def done(self) -> bool:
        return self._finishing.done

    def next_job(self) -> Assignment | None:
        if self._state.working_since is None:
            self._recorder.append({"kind": "working"})
        if self._backoff.is_pausing:
            return None
        while not self._study.finished:
            if job := self._study.ask():
                self._in_flight[key := JobName("search", job.evaluation, job.fold).key] = job
                return Assignment(key, job.params, job.fold, job.seed, rungs=self._study.rungs_of(job))
            if not self._study.finished:
                return None
            self._close_study()
        if assignment := self._finishing.next_job(self._in_flight):
            self._in_flight[assignment.key] = None
        return assignment

    def with_checkpoint(self, assignment: Assignment) -> Assignment:
        path, was_begun = self._checkpoint_path(assignment.key), assignment.key in self._begun
        self._begun.add(assignment.key)
        checkpoint = path.read_bytes() if path in self._checkpoints else None
        return replace(assignment, checkpoint=checkpoint, was_begun=was_begun)

    def should_stop(self, report: StepReport) -> bool:
        return report.key in self._stopped

    def record(self, events: Sequence[JobEvent]) -> None:
        history, ends_before = self._study.history, len(self._study.history.ended)
        try:
            for event in events:
                self._record_event(event)
        finally:
            self._recorder.commit()
        for event in events:
            if isinstance(event, Checkpoint):
                write_durably(path := self._checkpoint_path(event.key), event.state)
                self._checkpoints.add(path)
            elif isinstance(event, Outcome) and (path := self._checkpoint_path(event.key)) in self._checkpoints:
                path.unlink(missing_ok=True)
                self._checkpoints.remove(path)
        for number, fold in history.ended[ends_before:]:
            if number in history.failed:
                self._watch.check_failure((number, fold))
        if any(isinstance(event, Incomplete) for event in events):
            self._watch.check_incomplete(self._incomplete)
        if self._clock() - self._ranked_at > _LEADER_INTERVAL:
            self.note_leader()
        if self._clock() - self._tidied_at > _LEADER_INTERVAL:
            self._tidied_at = self._clock()
            self._finishing.tidy(self._in_flight)

    def note_worker(self, host: str, device: str) -> None:
        self._recorder.append({"kind": "worker", "host": host, "device": device})

    def commit(self) -> None:
        self._recorder.commit()

    def note_leader(self) -> None:
        folds, refuted = len(self._study.history.ended), self._state.refuted
        if (folds, len(refuted)) == self._ranked_after:
            return
        self._ranked_at, self._ranked_after = self._clock(), (folds, len(refuted))
        for best in [each for each in self._study.ranking(1 + len(refuted)) if each.number not in refuted][:1]:
            last, scored = self._state.leader, len(best.scores)
            if not last or (last["evaluation"], last["score"], last["folds"]) != (best.number, best.score, scored):
                self._recorder.append(
                    LeaderRecord(
                        kind="leader", evaluation=best.number, score=best.score, folds=scored, folds_trained=folds
                    )
                )

    def _record_event(self, event: JobEvent) -> None:
        match event:
            case StepReport() if job := self._in_flight.get(event.key):
                self._record_step(job, event)
            case StoredFolder():
                self._recorder.append(
                    {"kind": "folder", "job": event.key, "attempt": event.attempt, "bytes": event.size}
                )
            case LoggedBatch():
                self._recorder.append(
                    {"kind": "logged", "job": event.key, "batch": event.batch, "metrics": event.metrics}
                )
            case Trained() | Failed() if event.key in self._in_flight:
                self._record_outcome(event)
            case Trained() | Failed():
                self._stopped.discard(event.key)

    def _record_step(self, job: Job, report: StepReport) -> None:
        """A stop is told at once, so that no kill can come between the two."""
        metric = self._state.objective["metric"]
        if self._study.report(job, report.step, score := report.metrics.get(metric), report.metrics):
            return
        assert score is not None
        self._stopped.add(report.key)
        if math.isfinite(score):
            finite = {name: value for name, value in report.metrics.items() if math.isfinite(value)}
            self._record_outcome(Trained(report.key, finite, curve=[], seconds=report.seconds, confusion=[]))
        else:
            self._record_outcome(Failed(report.key, f"{metric} is {score} at step {report.step}", retry=False))

    def _record_outcome(self, outcome: Outcome) -> None:
        job = self._in_flight.pop(outcome.key)
        if isinstance(outcome, Trained):
            self._backoff.note_score()
            if job:
                self._study.tell(job, outcome.metrics, seconds=outcome.seconds)
            else:
                self._finishing.record(outcome)
        else:
            failure = replace(outcome, error=redact(outcome.error)[-_LONGEST_ERROR:].encode(errors="replace").decode())
            self._backoff.note_error(failure.key, failure.error, self._retry_or_give_up(job, failure))

    def _retry_or_give_up(self, job: Job | None, failure: Failed) -> bool:
        """Returns whether the job will be tried again."""
        if job is None:
            if failure.retry and self._backoff.retries[failure.key] < self._retries:
                return True  # with no record, the training is still due
            self._finishing.record(failure)
            return False
        self._study.fail(job, failure.error, retry=failure.retry)
        if isinstance(failure, Incomplete):
            self._incomplete.add(job.evaluation)
        if (job.evaluation, job.fold) in self._study.history.in_flight:
            return True
        if failure.retry and self._given_up is not None:
            self._given_up.add(job.evaluation)
        return False

    def _close_study(self) -> None:
        """Errors at points that had worked get a last chance, since an outage may have cost the leaders a fold."""
        given_up, self._given_up = self._given_up or (), None
        self._study.reopen(number for number in given_up if self._study.history.evaluations[number].scores)
        if self._study.finished:
            self._watch.check_end()

    def _checkpoint_path(self, key: str) -> Location:
        return self._recorder.folder.checkpoints / f"{key}.safetensors"
