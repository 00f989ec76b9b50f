"""All the jobs of a search in order: the study's, then the finishing step's."""

import time
from collections.abc import Callable
from dataclasses import replace

from flocktune.orchestrator.core.history import Job
from flocktune.orchestrator.core.messages import Assignment, Outcome
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.service.backoff import Backoff
from flocktune.orchestrator.service.failure_runs import BreakdownWatch
from flocktune.orchestrator.service.finishing import Finishing
from flocktune.orchestrator.service.ledger import Ledger
from flocktune.trainer.files.durable import write_durably
from flocktune.trainer.files.locations import Location, children
from flocktune.trainer.jobs import Checkpoint, Failed, Trained

_LEADER_INTERVAL = 1.0  # seconds; a ranking can cost a model fit
_LONGEST_ERROR = 6000


class SearchPlan:
    def __init__(self, ledger: Ledger, study: Study, metric: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._ledger, self._study, self._metric, self._clock = ledger, study, metric, clock
        self._finishing = Finishing(ledger, study)
        self._open: dict[str, Job] = {}
        self._backoff, self._watch = Backoff(clock), BreakdownWatch(study.history, study.problem.space)
        self._given_up: set[int] | None = set()  # after errors; None once they have had their last chance
        study.reopen()  # their cause may have been mended since
        self._ranked_at, self._ranked_folds = 0.0, 0
        self._checkpoints = set(children(ledger.folder.checkpoints))  # on S3, asking for each job would be slow

    @property
    def done(self) -> bool:
        return self._finishing.done

    def next_job(self) -> Assignment | None:
        if self._ledger.state.working_since is None:
            self._ledger.append({"kind": "working"})
        if self._backoff.is_pausing:
            return None
        while not self._study.finished:
            if job := self._study.ask():
                key = f"search-{job.evaluation}-{job.fold}"
                self._open[key] = job
                return Assignment(key, job.params, job.fold, job.seed)
            if not self._study.finished:
                return None
            self._close_study()
        return self._finishing.next_job()

    def with_checkpoint(self, assignment: Assignment) -> Assignment:
        path = self._checkpoint_path(assignment.key)
        return replace(assignment, checkpoint=path.read_bytes()) if path in self._checkpoints else assignment

    def record(self, outcomes: list[Outcome]) -> None:
        history, ends_before = self._study.history, len(self._study.history.ended)
        ended = [each for each in outcomes if not isinstance(each, Checkpoint)]
        try:
            for outcome in ended:
                self._record_end(outcome)
        finally:
            self._ledger.commit()
        for each in outcomes:
            path = self._checkpoint_path(each.key)
            if isinstance(each, Checkpoint):
                write_durably(path, each.state)
                self._checkpoints.add(path)
            elif path in self._checkpoints:
                path.unlink(missing_ok=True)
                self._checkpoints.remove(path)
        for number, fold in history.ended[ends_before:]:
            if number in history.failed:
                self._watch.check_failure((number, fold))
        if self._clock() - self._ranked_at > _LEADER_INTERVAL:
            self.note_leader()

    def note_worker(self, host: str, device: str) -> None:
        self._ledger.append({"kind": "worker", "host": host, "device": device})

    def commit(self) -> None:
        self._ledger.commit()

    def note_leader(self) -> None:
        """Journal the strategy's recommendation, so that readers of the journal need no strategy."""
        folds = len(self._study.history.ended)
        if folds == self._ranked_folds:
            return
        self._ranked_at, self._ranked_folds = self._clock(), folds
        for best in self._study.ranking(1):
            leader = {"evaluation": best.number, "score": best.score, "folds": len(best.scores)}
            leaders = self._ledger.state.leaders
            if not leaders or not leader.items() <= leaders[-1].items():
                self._ledger.append({"kind": "leader", **leader, "folds_trained": folds})

    def _record_end(self, outcome: Trained | Failed) -> None:
        if isinstance(outcome, Trained):
            self._backoff.note_score()
        else:
            outcome = replace(outcome, error=redact(outcome.error)[-_LONGEST_ERROR:].encode(errors="replace").decode())
        if self._finishing.owns(outcome.key):
            is_retried = self._finishing.record(outcome)
        elif job := self._open.pop(outcome.key, None):
            is_retried = self._tell(job, outcome)
        else:
            return
        if isinstance(outcome, Failed):
            self._backoff.note_error(outcome.key, outcome.error, is_retried)

    def _tell(self, job: Job, outcome: Trained | Failed) -> bool:
        """Returns whether the job will be tried again."""
        if isinstance(outcome, Trained):
            self._study.tell(job, outcome.metrics[self._metric], outcome.metrics)
            return False
        self._study.fail(job, outcome.error, retry=outcome.retry)
        if (job.evaluation, job.fold) in self._study.history.in_flight:
            return True
        if outcome.retry and self._given_up is not None:
            self._given_up.add(job.evaluation)
        return False

    def _close_study(self) -> None:
        """Errors at points that had worked get a last chance, since an outage may have cost the leaders a fold."""
        given_up, self._given_up = self._given_up or (), None
        self._study.reopen(number for number in given_up if self._study.history.evaluations[number].scores)
        if self._study.finished:
            self._watch.check_end()

    def _checkpoint_path(self, key: str) -> Location:
        return self._ledger.folder.checkpoints / f"{key}.safetensors"
