"""The Tune trainable. Its thread trains on while trials come and go, so a stack refills without emptying."""

import faulthandler
import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from ray import tune

from flocktune.orchestrator.core.messages import Assignment, Cohort, Outcome, Report
from flocktune.orchestrator.core.redaction import redact
from flocktune.trainer.errors import DeviceError
from flocktune.trainer.jobs import Checkpoint, Failed

_STDERR = 2


class Runner(Protocol):
    capacity: int
    device: str

    @property
    def held(self) -> int: ...

    def add(self, assignment: Assignment) -> None: ...

    def advance(self) -> list[Outcome]: ...


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], make_runner: Callable[[], Runner]) -> None:  # type: ignore[override]
        # Else each new trial would move the working directory from under a running job.
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"
        self._inbox: queue.SimpleQueue[list[Assignment]] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[list[Outcome] | BaseException] = queue.SimpleQueue()
        self._held: set[str] = set()
        self._runner: Runner | None = None
        self._advancing_since: float | None = None
        self._busy = self._busy_reported = 0.0
        self.reset_config(config)
        threading.Thread(target=self._work, args=(make_runner,), daemon=True).start()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Taken out because Tune sends the config back with every result.
        cohort: Cohort = self.config.pop("cohort")
        self._cohort = replace(cohort, assignments=[])
        self._held.update(each.key for each in cohort.assignments)
        self._inbox.put(cohort.assignments)
        self._last_news = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        has_room = self._runner is not None and len(self._held) < self._runner.capacity
        quiet_for = time.monotonic() - self._last_news
        try:
            outcomes = self._collect(self._cohort.wait_for_news(has_room, quiet_for))
        except DeviceError as error:  # as an error of the trial, it would only get the worker replaced
            return {"report": Report([], set(self._held), 0, 0, 0, refusal=str(error))}
        self._held.difference_update(each.key for each in outcomes if not isinstance(each, Checkpoint))
        since, busy = self._advancing_since, self._busy
        stalled = time.monotonic() - since if since else 0.0
        capacity, device = (self._runner.capacity, self._runner.device) if self._runner else (0, None)
        worked = busy - self._busy_reported
        report = Report(outcomes, set(self._held), capacity, stalled, worked, socket.gethostname(), device)
        self._busy_reported = busy
        return {"report": report}

    def _collect(self, wait: float) -> list[Outcome]:
        outcomes: list[Outcome] = []
        try:
            news = self._outbox.get(timeout=wait)
            self._last_news = time.monotonic()
            while not isinstance(news, BaseException):
                outcomes += news
                news = self._outbox.get_nowait()
        except queue.Empty:
            return outcomes
        if not outcomes:
            raise news
        self._outbox.put(news)  # report what ended first, and fail on the next step
        return outcomes

    def _work(self, make_runner: Callable[[], Runner]) -> None:
        try:
            self._runner = runner = make_runner()
            self._outbox.put([])
            while True:
                while not (runner.held and self._inbox.empty()):
                    for assignment in self._inbox.get():
                        runner.add(assignment)
                if outcomes := self._advance(runner):
                    self._outbox.put(list(map(_redacted, outcomes)))
        except BaseException as error:
            error.args = tuple(redact(each) if isinstance(each, str) else each for each in error.args)
            self._outbox.put(error)

    def _advance(self, runner: Runner) -> list[Outcome]:
        # This watchdog needs no GIL, so it also ends a job that hangs inside a C library, and logs where.
        faulthandler.dump_traceback_later(self._cohort.timeout, exit=True, file=_STDERR)
        self._advancing_since = started = time.monotonic()
        try:
            return runner.advance()
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._advancing_since = None
            self._busy += time.monotonic() - started


def _redacted(outcome: Outcome) -> Outcome:
    """The driver doesn't know the credentials of this node, nor those that the user's code has loaded."""
    return replace(outcome, error=redact(outcome.error)) if isinstance(outcome, Failed) else outcome
