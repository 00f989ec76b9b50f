"""What the drivers of a search and of an experiment share: how they are run, interrupted and closed."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from flocktune.orchestrator.analysis.summary import Summary
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.service.progress import Progress
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import keep_shipped, using_shipped
from flocktune.orchestrator.tracking.process import MirrorProcess
from flocktune.trainer.errors import InputError, PlacementError, SearchError
from flocktune.trainer.files.s3 import OUTAGE_SECONDS, wait_out_outages

GRACE_SECONDS = 30.0  # to stop in, when no signal sets a shorter time
_LAST_STEP_SECONDS = 2.0
_TICK = 0.1
_SETTLING_SECONDS = 0.7  # after an interruption, for the scores in hand to reach the journal

_Result = TypeVar("_Result")

logger = logging.getLogger(__name__)


class ThreadedDriver(ABC):
    """The work runs in a thread, which leaves the caller's free for signals and the progress display."""

    def __init__(self, folder: RunFolder, source: str, is_new: bool, has_work: bool) -> None:
        """`folder` is locked, and `run` unlocks it. Without `has_work`, there is only MLflow to update."""
        self.folder, self._source, self._is_new, self._has_work = folder, source, is_new, has_work
        self.submitted: Mapping[Path, Path] = {}  # in a job, the files that came with it
        self._began = False  # whether the inputs have passed their checks, and the folder has been written to
        self._mirror: MirrorProcess | None = None
        self._error: BaseException | None = None
        self._deadline = math.inf  # by when an interrupted driver must be gone
        self._settled = threading.Event()  # no more results will come
        self._thread = threading.Thread(target=self._work_and_settle, name="flocktune-driver", daemon=True)

    @abstractmethod
    def _work(self, resources: ExitStack) -> None:
        """What it enters in `resources`, such as Ray, is closed while MLflow catches up."""

    @abstractmethod
    def _progress(self) -> Progress | None: ...

    @abstractmethod
    def _end(self) -> None:
        """Record how the work ended."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    def interrupt(self, grace: float) -> None:
        """Ask `run` to return within `grace` seconds. Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + grace)

    def run(self, on_progress: Callable[[Progress], None]) -> Summary:
        self._thread.start()
        try:
            while not (self._settled.is_set() or self._interrupted()):
                self._settled.wait(_TICK)
                if self.folder.taken_over:
                    self.interrupt(0)
                if progress := self._progress():
                    on_progress(progress)
        except BaseException:
            self.interrupt(GRACE_SECONDS)
            raise
        finally:
            self._close()
        if self.folder.taken_over:
            raise SearchError(f"{self.folder.path}: another driver has taken over this search")
        if self._error and (not self._began or isinstance(self._error, InputError)):
            raise self._error
        # If it was stopped before it began, the folder still holds the last driver's ending.
        unbegun = {"state": "interrupted", "message": None} if self._has_work and not self._began else {}
        try:
            return self._in_time(self._summary) | unbegun
        except OSError as error:
            if self._interrupted():
                raise KeyboardInterrupt from None
            raise SearchError(self._explain(self._error or error)) from None

    def _begin(self) -> None:
        """The inputs have passed their checks, so they may replace those that the folder keeps."""
        wait_out_outages(OUTAGE_SECONDS)
        if self._has_work and not self._is_new:
            keep_shipped(self.folder, self.submitted)
        self._began = True

    def _in_time(self, step: Callable[[], _Result]) -> _Result:
        """On S3 any step can hang, and an interrupted driver must go all the same. Then it raises TimeoutError."""
        if isinstance(self.folder.path, Path):
            return step()
        outcome: Future[_Result] = Future()

        def take() -> None:
            try:
                outcome.set_result(step())
            except BaseException as error:
                outcome.set_exception(error)

        (thread := threading.Thread(target=take, daemon=True)).start()
        self._join(thread, _LAST_STEP_SECONDS)
        return outcome.result(timeout=0)

    def _join(self, thread: threading.Thread, at_least: float = 0.0) -> None:
        thread.join(at_least)
        while thread.is_alive() and time.monotonic() < self._deadline:
            thread.join(_TICK)

    def _interrupted(self) -> bool:
        return self._deadline < math.inf

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, OSError) and error.strerror:
            return f"{error.filename or self.folder.path}: {error.strerror}. Mend that, then resume; no result is lost"
        known = isinstance(error, SearchError | InputError)
        return redact(str(error) if known else f"{error!r}; see {self.folder.log}")

    def _work_and_settle(self) -> None:
        with ExitStack() as resources:
            try:
                if self._is_new:
                    keep_shipped(self.folder, self.submitted)
                if self._has_work or self.submitted:
                    resources.enter_context(using_shipped(self.folder, self.submitted))
                self._work(resources)
            except PlacementError as error:
                self._error = None if self._interrupted() else InputError(f"{self._source}: cluster: {error}")
            except BaseException as error:
                if not isinstance(error, InputError):
                    logger.exception("The work stopped")
                self._error = error
            finally:
                self._settled.set()

    def _close(self) -> None:
        try:
            self._settled.wait(_SETTLING_SECONDS)
            if self._began and not self.folder.taken_over:
                with suppress(TimeoutError):  # the journal just ends, as after a kill
                    self._in_time(self._end)
            if self._mirror:
                self._mirror.finish(lambda: self._deadline, patient=not self._has_work)
            self._join(self._thread)
            if self._is_new and not self._began and isinstance(self._error, InputError):
                self.folder.discard()
        finally:
            with suppress(TimeoutError):  # a lease runs out by itself
                self._in_time(self.folder.unlock)
