"""Runs the driver of a search or of an experiment: its thread, its interruption, its mirror and its lock."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path

from flocktune.orchestrator.analysis.summary import Summary
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.service.progress import Progress
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import keep_shipped, resolver_of
from flocktune.orchestrator.tracking.follower import MirrorProcess, announce_mirror
from flocktune.trainer.errors import FlocktuneError, InputError, PlacementError, SearchError
from flocktune.trainer.files.s3 import OUTAGE_SECONDS, wait_out_outages
from flocktune.trainer.user_code.resolver import Resolver

GRACE_SECONDS = 30.0  # to stop in, when no signal sets a shorter time
_LAST_STEP_SECONDS = 2.0
_TICK = 0.1
_SETTLING_SECONDS = 0.7  # after an interruption, for the scores in hand to reach the journal


logger = logging.getLogger(__name__)


class Control:
    """What a supervisor and its driver's thread tell each other. A row's search stops with its `outer` one."""

    def __init__(self, outer: Control | None = None) -> None:
        self._outer, self._deadline = outer, math.inf
        self.settled = threading.Event()  # no more results will come

    def interrupt(self, grace: float) -> None:
        """Ask the supervisor to return within `grace` seconds. Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + grace)

    def deadline(self) -> float:
        return min(self._deadline, self._outer.deadline() if self._outer else math.inf)

    def interrupted(self) -> bool:
        return self.deadline() < math.inf


class Driver[AnySummary: Summary](ABC):
    """The steps of a search or an experiment, in the order in which the supervisor takes them."""

    folder: RunFolder  # locked; the supervisor unlocks it
    source: str  # what errors in the config are blamed on
    tracking_uri: str  # with its credentials
    is_new: bool
    has_work: bool  # if not, there is only MLflow to update

    @abstractmethod
    def check(self, resolver: Resolver, even_without_work: bool) -> None:
        """Check the inputs, and settle `has_work`. This changes nothing in the folder."""

    @abstractmethod
    def begin(self) -> None:
        """Record that this driver has taken over."""

    @abstractmethod
    def work(self, control: Control, resources: ExitStack) -> None:
        """What it enters in `resources`, such as Ray, is closed while MLflow catches up."""

    @abstractmethod
    def progress(self, control: Control) -> Progress | None:
        """Called from another thread."""

    @abstractmethod
    def end(self, failure: str | None) -> None:
        """Record how the work ended. After an interruption, `work` may not have returned yet."""

    @abstractmethod
    def summary(self) -> AnySummary: ...


class Supervisor[AnySummary: Summary]:
    """The driver works in a thread, which leaves the caller's free for signals and the progress display."""

    def __init__(
        self,
        driver: Driver[AnySummary],
        control: Control | None = None,
        submitted: Mapping[Path, Path] | None = None,
        resolver: Resolver | None = None,
    ) -> None:
        """`submitted` are the files that came with a job. A row's search has the `resolver` of its experiment."""
        self._driver, self._folder, self.control = driver, driver.folder, control or Control()
        self._submitted, self._resolver = submitted or {}, resolver
        self._began = False  # whether the inputs have passed their checks, and the folder has been written to
        self._mirror: MirrorProcess | None = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work_and_settle, name="flocktune-driver", daemon=True)

    def run(self, on_progress: Callable[[Progress], None]) -> AnySummary:
        control = self.control
        self._thread.start()
        try:
            while not (control.settled.is_set() or control.interrupted()):
                control.settled.wait(_TICK)
                if self._folder.taken_over:
                    control.interrupt(0)
                if progress := self._driver.progress(control):
                    on_progress(progress)
        except BaseException:
            control.interrupt(GRACE_SECONDS)
            raise
        finally:
            self._close()
        if self._folder.taken_over:
            raise SearchError(f"{self._folder.path}: another driver has taken over this search")
        if self._error and (not self._began or isinstance(self._error, InputError)):
            raise self._error
        try:
            summary = self._in_time(self._driver.summary)
        except OSError as error:
            if control.interrupted():
                raise KeyboardInterrupt from None
            raise SearchError(self._explain(self._error or error)) from None
        if self._driver.has_work and not self._began:  # the folder still holds the last driver's ending
            summary["state"], summary["message"] = "interrupted", None
        return summary

    def _work_and_settle(self) -> None:
        with ExitStack() as resources:
            try:
                self._work(resources)
            except PlacementError as error:
                refusal = InputError(f"{self._driver.source}: cluster: {error}")
                self._error = None if self.control.interrupted() else refusal
            except BaseException as error:
                if not isinstance(error, InputError):
                    logger.exception("The work stopped")
                self._error = error
            finally:
                self.control.settled.set()

    def _work(self, resources: ExitStack) -> None:
        driver, folder, submitted = self._driver, self._folder, self._submitted
        if driver.is_new:
            keep_shipped(folder, submitted)
        resolver = self._resolver or (resolver_of(folder, submitted) if driver.has_work or submitted else Resolver())
        # A table that comes with a submission is held to the search's, even if nothing is left to train.
        driver.check(resolver, even_without_work=bool(submitted))
        if self.control.interrupted():
            return
        self._writing(driver.begin)
        wait_out_outages(OUTAGE_SECONDS)
        if driver.has_work and not driver.is_new:  # only now may they replace the files that the folder keeps
            keep_shipped(folder, submitted)
        self._began = True
        announce_mirror(folder, driver.tracking_uri)
        self._mirror = MirrorProcess(folder, driver.tracking_uri)
        driver.work(self.control, resources)

    def _close(self) -> None:
        try:
            self.control.settled.wait(_SETTLING_SECONDS)
            if self._began and not self._folder.taken_over:
                failure = self._explain(self._error) if self._error and not self.control.interrupted() else None
                with suppress(TimeoutError):  # the journal just ends, as after a kill
                    self._in_time(lambda: self._writing(lambda: self._driver.end(failure)))
            if self._mirror:
                self._mirror.finish(self.control.deadline, patient=not self._driver.has_work)
            self._join(self._thread)
            if self._driver.is_new and not self._began and isinstance(self._error, InputError):
                self._folder.discard()
        finally:
            with suppress(TimeoutError):  # a lease runs out by itself
                self._in_time(self._folder.unlock)

    def _writing(self, step: Callable[[], None]) -> None:
        try:
            step()
        except OSError as error:
            raise SearchError(self._explain(error)) from None

    def _in_time[Result](self, step: Callable[[], Result]) -> Result:
        """On S3 any step can hang, and an interrupted driver must go all the same. Then it raises TimeoutError."""
        if isinstance(self._folder.path, Path):
            return step()
        result: Future[Result] = Future()

        def take() -> None:
            try:
                result.set_result(step())
            except BaseException as error:
                result.set_exception(error)

        (thread := threading.Thread(target=take, daemon=True)).start()
        self._join(thread, _LAST_STEP_SECONDS)
        return result.result(timeout=0)

    def _join(self, thread: threading.Thread, at_least: float = 0.0) -> None:
        thread.join(at_least)
        while thread.is_alive() and time.monotonic() < self.control.deadline():
            thread.join(_TICK)

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, OSError) and error.strerror:
            return f"{error.filename or self._folder.path}: {error.strerror}. Mend that, then resume; no result is lost"
        return redact(str(error) if isinstance(error, FlocktuneError) else f"{error!r}; see {self._folder.log}")
