"""What a user's function gets as `job`."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from flocktune.orchestrator.own_code.program import Report, Start, numbers_in


class JobStopped(BaseException):
    """The search has stopped this job. It is no `Exception`, so that a handler for errors lets it pass."""


class RunningJob:
    """`directory` is the job's own folder, and `step` counts its reports. After an interruption, both are as they
    were at its last checkpoint.
    """

    def __init__(self, start: Start, metric: str, send: Callable[[Report], bool]) -> None:
        self.fold, self.seed, self.directory, self.step = start.fold, start.seed, start.directory, start.step
        self._metric, self._needed, self._send = metric, start.needed, send
        self._lock, self._process = threading.Lock(), os.getpid()
        self._goes_on = True

    def report(self, metrics: Mapping[str, Any] | SupportsFloat, checkpoint: bool = False) -> None:
        """Report one step's metrics, or just its score. With `checkpoint`, it returns once the folder is stored.

        Raises JobStopped when the search stops this job.
        """
        if os.getpid() != self._process:
            raise RuntimeError("job.report works only in the process that got the job")
        if not isinstance(checkpoint, bool | int):
            raise TypeError(f"checkpoint must be True or False, got {checkpoint!r}; save the files in job.directory")
        values = metrics if isinstance(metrics, Mapping) else {self._metric: metrics}
        numbers = numbers_in(values, self._metric, *self._needed)
        if not (numbers or isinstance(metrics, Mapping)):
            raise TypeError(f"job.report takes a number or a dict of them, got {type(metrics).__name__}")
        with self._lock:
            if self._goes_on:
                self.step += 1
                self._goes_on = self._send(Report(numbers, bool(checkpoint)))
            if not self._goes_on:
                raise JobStopped

    def close(self) -> None:
        """A thread that the job has left behind must not report for the next one."""
        with self._lock:
            self._goes_on = False

    def __reduce__(self) -> Any:
        raise TypeError("a job can't be copied or pickled; pass on its directory, step or seed")
