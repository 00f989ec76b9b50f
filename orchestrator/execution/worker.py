"""The Tune trainable. Its thread trains on while trials come and go, so a stack refills without emptying."""

import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ray import tune

from flocktune.orchestrator.core.messages import Dispatch, JobEvent, StepReport, WorkerReport
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.tasks.base import Runner
from flocktune.trainer.errors import DeviceError
from flocktune.trainer.jobs import Failed, Outcome


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], make_runner: Callable[[], Runner]) -> None:  # type: ignore[override]
        # Else each new trial would move the working directory from under a running job.
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"
        self._inbox: queue.SimpleQueue[Dispatch] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[list[JobEvent] | BaseException] = queue.SimpleQueue()
        self._held: set[str] = set()
        self._runner: Runner | None = None
        self._advancing_since: float | None = None
        self._busy = self._busy_reported = 0.0
        self.reset_config(config)
        threading.Thread(target=self._work, args=(make_runner,), daemon=True).start()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Taken out because Tune sends the config back with every result.
        dispatch: Dispatch = self.config.pop("dispatch")
        self._dispatch = replace(dispatch, assignments=[])
        self._held.update(each.key for each in dispatch.assignments)
        self._inbox.put(dispatch)
        self._last_news = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        has_room = self._runner is not None and len(self._held) < self._runner.capacity
        quiet_for = time.monotonic() - self._last_news
        try:
            events = self._collect(self._dispatch.wait_for_news(has_room, quiet_for))
        except DeviceError as error:  # as an error of the trial, it would only get the worker replaced
            return {"report": WorkerReport([], set(self._held), 0, 0, 0, refusal=str(error))}
        self._held.difference_update(each.key for each in events if isinstance(each, Outcome))
        since, busy = self._advancing_since, self._busy
        stalled = time.monotonic() - since if since else 0.0
        capacity, device = (self._runner.capacity, self._runner.device) if self._runner else (0, None)
        worked = busy - self._busy_reported
        report = WorkerReport(events, set(self._held), capacity, stalled, worked, socket.gethostname(), device)
        report.longest_step = self._runner.longest_step if self._runner else 0.0
        self._busy_reported = busy
        return {"report": report}

    def _collect(self, wait: float) -> list[JobEvent]:
        events: list[JobEvent] = []
        deadline = time.monotonic() + wait
        try:
            while not isinstance(
                news := self._outbox.get(timeout=max(0.0, deadline - time.monotonic())), BaseException
            ):
                events += news
                # Each result costs the driver milliseconds, so steps that wait for nothing go with the next one.
                if not news or any(not isinstance(each, StepReport) or each.waits for each in news):
                    self._last_news = deadline = time.monotonic()
        except queue.Empty:
            return events
        if not events:
            raise news
        self._outbox.put(news)  # report what ended first, and fail on the next step
        return events

    def _work(self, make_runner: Callable[[], Runner]) -> None:
        try:
            self._runner = runner = make_runner()
            self._outbox.put([])
            while True:
                while not (runner.held and self._inbox.empty()):
                    _hand_over(self._inbox.get(), runner)
                if events := self._advance(runner):
                    self._outbox.put(list(map(_redacted, events)))
        except BaseException as error:
            error.args = tuple(redact(each) if isinstance(each, str) else each for each in error.args)
            self._outbox.put(error)

    def _advance(self, runner: Runner) -> Sequence[JobEvent]:
        self._advancing_since = started = time.monotonic()
        try:
            return runner.advance_within(self._dispatch.timeout)
        finally:
            self._advancing_since = None
            self._busy += time.monotonic() - started


def _hand_over(dispatch: Dispatch, runner: Runner) -> None:
    for assignment in dispatch.assignments:
        runner.add(assignment)
    for key, goes_on in dispatch.verdicts.items():
        runner.take_verdict(key, goes_on)


def _redacted(event: JobEvent) -> JobEvent:
    """The driver doesn't know the credentials of this node, nor those that the user's code has loaded."""
    return replace(event, error=redact(event.error)) if isinstance(event, Failed) else event
