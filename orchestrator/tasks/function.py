"""A user's own function as a task."""

import ast
import inspect
import math
import os
import random
import re
import reprlib
import sys
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.core.records import PreparedRecord
from flocktune.orchestrator.tasks.base import WITHOUT_GPUS, Preparation, Runner, Task, WorkerContext, prepared_record
from flocktune.search_spaces.entries import naming
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.devices import CPU, require_gpu
from flocktune.trainer.jobs import Failed, Outcome, Trained
from flocktune.trainer.user_code.resolver import Resolver
from flocktune.trainer.user_code.source import Reference

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config

MAX_METRICS = 200
_UNCHECKED_GPU = "GPU"  # held by code that doesn't use torch, so that only it knows whether the GPU works
_IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from) torch\b", re.M)


class FunctionTask(Task):
    input_name = "objective"
    runs_user_code = True

    def __init__(self, config: Config, resolver: Resolver) -> None:
        super().__init__(config, resolver)
        assert config.objective and config.space is not None
        self._objective, self._space = config.objective, config.space
        self._reference = Reference.parse(config.objective.function)

    @classmethod
    def is_named_by(cls, config: Config) -> bool:
        return config.objective is not None

    def prepare(self, earlier: PreparedRecord | None, like: DatasetDescription | None) -> Preparation:
        objective = self._objective
        _load(objective.function, objective.directory, self.resolver)
        record = prepared_record(self._space, {"metric": objective.metric, "mode": objective.mode})
        return Preparation(record, partial(FunctionRunner, objective.function, objective.directory, objective.metric))

    def code_files(self) -> list[Path]:
        return [self._objective.directory / self._reference.source] if self._reference.is_file else []

    def code_folders(self) -> list[Path]:
        return [self._objective.directory]

    def check_for_submission(self) -> None:
        directory, (file, name) = self._objective.directory, self._reference
        if not directory.is_dir():
            raise ValueError(f"objective.directory: {directory} is not a folder")
        for path in self.code_files():
            with naming("objective.function"):
                if not path.is_file() or ".." in Path(file).parts or not path.is_relative_to(directory):
                    raise ValueError(f"{path} is not a file within objective.directory, which is what gets sent")
                try:
                    nodes = list(ast.walk(ast.parse(path.read_bytes(), file)))
                except SyntaxError as error:
                    raise ValueError(error) from None
                if not any(
                    getattr(node, key, None) in (name, "*") for node in nodes for key in ("name", "id", "asname")
                ):
                    raise ValueError(f"{file} has no function named {name}")


class FunctionRunner(Runner):
    capacity = 1

    def __init__(self, name: str, directory: Path, metric: str, worker: WorkerContext) -> None:
        self._function, self._metric = _load(name, directory, worker.resolver), metric
        self._waiting: deque[Assignment] = deque()
        self.device = _UNCHECKED_GPU if worker.shape.gpus else CPU
        self._check_gpu(_file_imports_torch(self._function))
        os.chdir(worker.resolver.path(directory))

    @property
    def held(self) -> int:
        return len(self._waiting)

    def add(self, assignment: Assignment) -> None:
        self._waiting.append(assignment)

    def advance(self) -> list[Outcome]:
        job = self._waiting.popleft()
        random.seed(job.seed)
        np.random.seed(job.seed)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(job.seed)
        try:
            returned = self._function(job.params, job.fold, **_seed_argument(self._function, job.seed))
            outcome = self._outcome(job.key, returned)
        except BaseException:  # sys.exit() in an objective is an error like any other
            outcome = Failed(job.key, traceback.format_exc())
        self._check_gpu()
        return [outcome]

    def _check_gpu(self, will_import_torch: bool = False) -> None:
        """Most training code falls back to the CPU without a word."""
        if self.device == _UNCHECKED_GPU and (will_import_torch or "torch" in sys.modules):
            self.device = require_gpu(WITHOUT_GPUS)

    def _outcome(self, key: str, returned: Any) -> Outcome:
        values = returned if isinstance(returned, Mapping) else {self._metric: returned}
        if self._metric not in values:
            names = reprlib.repr(list(values))
            return Failed(key, f"the objective returned no {self._metric!r}, only {names}", retry=False)
        if (score := _finite(values[self._metric])) is None:
            return Failed(
                key, f"{self._metric} is {reprlib.repr(values[self._metric])}, not a finite number", retry=False
            )
        metrics = {self._metric: score}
        for name, value in values.items():
            if len(metrics) < MAX_METRICS and (number := _finite(value)) is not None:
                metrics.setdefault(str(name).encode(errors="replace").decode(), number)
        return Trained(key, metrics, curve=[], seconds=0.0, confusion=[])


def _load(name: str, directory: Path, resolver: Resolver) -> Callable[..., Any]:
    with naming("objective.function"):
        function = resolver.function(name, directory)
        try:
            inspect.signature(function).bind({}, 0, **_seed_argument(function, 0))
        except TypeError as error:
            raise ValueError(f"{name} must take (params, fold): {error}") from None
    return function


def _seed_argument(function: Callable[..., Any], seed: int) -> dict[str, int]:
    return {"seed": seed} if "seed" in inspect.signature(function).parameters else {}


def _file_imports_torch(function: Callable[..., Any]) -> bool:
    """Also inside a function, where it has yet to run."""
    file = getattr(inspect.getmodule(function), "__file__", None)
    return bool(file and _IMPORTS_TORCH.search(Path(file).read_bytes()))


def _finite(value: Any) -> float | None:
    """Python's, NumPy's and torch's scalars as floats; None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        number = float(value)
    except Exception:
        return None
    return number if math.isfinite(number) else None
