"""The process that loads a user's function once, and calls it for job after job in its main thread."""

import faulthandler
import inspect
import os
import random
import re
import reprlib
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from flocktune.cluster.ray_internals import TUNE_SESSION_MODULE, set_tune_session
from flocktune.orchestrator.core.redaction import redact, redact_standard_streams
from flocktune.orchestrator.own_code.callables import Closure, Signature, arguments_for, signature_of
from flocktune.orchestrator.own_code.import_hooks import after_import
from flocktune.orchestrator.own_code.job import JobStopped, RunningJob
from flocktune.orchestrator.own_code.leftovers import LeakWatch, ProcessSettings
from flocktune.orchestrator.own_code.mlflow_client import end_open_runs, keep_from_store
from flocktune.orchestrator.own_code.program import End, Report, Start, numbers_in
from flocktune.orchestrator.own_code.tune_session import TuneSession
from flocktune.trainer.devices import CPU, UNCHECKED_GPU, WITHOUT_GPUS, require_gpu
from flocktune.trainer.errors import DeviceError
from flocktune.trainer.files.credentials import secrets_in_environment
from flocktune.trainer.user_code.resolver import Resolver

STACK_SIGNAL = signal.SIGUSR2
_IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from) torch\b", re.M)


@dataclass(frozen=True)
class Load:
    function: str | Closure
    directory: Path  # as the config names it
    resolver: Resolver
    metric: str
    store: str | None  # the search's in MLflow
    threads: int = 1
    has_gpu: bool = False


@dataclass(frozen=True)
class Ready:
    """Sent after loading, and after each job."""

    signature: Signature
    device: str
    secrets: tuple[str, ...]
    end: End | None = None
    leaked: str | None = None


class _Host:
    def __init__(self, runner: Connection, load: Load) -> None:
        self._runner, self._metric = runner, load.metric
        self._settings, self._leaks = ProcessSettings(), LeakWatch(load.threads)
        self._seed: int | None = None
        self._session: TuneSession | None = None
        after_import(
            {
                "torch": self._take_torch,
                "mlflow": lambda mlflow: keep_from_store(mlflow, load.store),
                TUNE_SESSION_MODULE: lambda _: set_tune_session(self._session),
            }
        )
        here = load.resolver.path(load.directory)
        if isinstance(load.function, Closure):
            os.chdir(here)
            sys.argv, self._function = [""], load.function.load(here)
        else:
            sys.argv = [load.function.rpartition(":")[0]]
            self._function = load.resolver.function(load.function, load.directory)
            os.chdir(here)
        self._signature = signature_of(self._function, load.function if isinstance(load.function, str) else "it")
        self._device, self._secrets = UNCHECKED_GPU if load.has_gpu else CPU, secrets_in_environment()
        self._check_gpu(_file_imports_torch(self._function))

    def serve(self) -> None:
        self._runner.send(Ready(self._signature, self._device, self._secrets))
        while start := self._runner.recv():
            with self._settings.restored():
                end = self._run(start)
            self._check_gpu()
            self._runner.send(Ready(self._signature, self._device, self._secrets, end, self._leaked()))

    def _run(self, start: Start) -> End:
        job, process = RunningJob(start, self._metric, self._send), os.getpid()
        self._seed, self._session = start.seed, TuneSession(job, start.key)
        random.seed(start.seed)
        np.random.seed(start.seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(start.seed)
        set_tune_session(self._session)
        try:
            positional, named = arguments_for(self._function, start.params, start.fold, start.seed, job)
            return self._end_with(self._function(*positional, **named), start)
        except JobStopped:
            return End()
        except KeyboardInterrupt:  # a signal from outside, and so no fault of the job
            raise
        except BaseException:  # sys.exit() in an objective is an error like any other
            return End(error=redact(traceback.format_exc()))
        finally:
            if os.getpid() != process:  # a fork of the job's own
                os._exit(0)
            job.close()
            if mlflow := sys.modules.get("mlflow"):
                end_open_runs(mlflow)
                self._secrets = secrets_in_environment()

    def _send(self, report: Report) -> bool:
        self._runner.send(report)
        return bool(self._runner.recv())

    def _end_with(self, returned: Any, start: Start) -> End:
        values = returned if isinstance(returned, Mapping) else {self._metric: returned}
        if self._metric in values:
            unscored = f"{self._metric} is {reprlib.repr(values[self._metric])}, not a finite number"
        else:
            unscored = f"the objective returned no {self._metric!r}, only {reprlib.repr(list(values))}"
        return End(numbers_in(values, self._metric, *start.needed), redact(unscored))

    def _leaked(self) -> str | None:
        try:
            return self._leaks.leaked()
        except OSError, MemoryError:  # so little is left that it can't be measured
            return "open files or memory"

    def _take_torch(self, torch: Any) -> None:
        """For a function that imports it only once it runs."""
        self._settings.note_torch(torch)
        if self._seed is not None:
            torch.manual_seed(self._seed)

    def _check_gpu(self, will_import_torch: bool = False) -> None:
        """Most training code falls back to the CPU without a word."""
        if self._device == UNCHECKED_GPU and (will_import_torch or "torch" in sys.modules):
            self._device = require_gpu(WITHOUT_GPUS)


def _file_imports_torch(function: Callable[..., Any]) -> bool:
    """Also inside a function, where it has yet to run."""
    file = getattr(inspect.getmodule(function), "__file__", None)
    return bool(file and Path(file).is_file() and _IMPORTS_TORCH.search(Path(file).read_bytes()))


def main(descriptor: str, stack_file: str) -> None:
    """What keeps it from working is sent as an exception."""
    os.set_inheritable(int(descriptor), False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    stack = os.open(stack_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(STACK_SIGNAL, stack, all_threads=True)
    redact_standard_streams()
    runner = Connection(int(descriptor))
    with suppress(EOFError, ConnectionError):  # the worker is gone
        sys.path[:] = runner.recv()
        try:
            _Host(runner, runner.recv()).serve()
        except DeviceError as error:
            runner.send(error)
        except ValueError as error:
            runner.send(ValueError(redact(str(error))))
