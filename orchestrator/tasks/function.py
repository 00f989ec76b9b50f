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

from flocktune.orchestrator.config.keys import FOLDS_KEY, flatten
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.core.records import PreparedRecord
from flocktune.orchestrator.tasks.base import WITHOUT_GPUS, Preparation, Runner, Task, WorkerContext, prepared_record
from flocktune.orchestrator.tasks.callables import Closure, arguments_for, second_parameter, takes_fold
from flocktune.orchestrator.tasks.function_finishing import RepeatFinalists
from flocktune.search_spaces import Params, Space
from flocktune.search_spaces.entries import naming
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.devices import CPU, require_gpu
from flocktune.trainer.jobs import Failed, Outcome, Trained
from flocktune.trainer.user_code.resolver import GIVEN, Resolver
from flocktune.trainer.user_code.source import Reference

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config

MAX_METRICS = 200
_UNCHECKED_GPU = "GPU"  # held by code that doesn't use torch, so that only it knows whether the GPU works
_IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from) torch\b", re.M)


class FunctionTask(Task):
    input_name = "objective"
    runs_user_code = True
    finishing = RepeatFinalists

    def __init__(self, config: Config, resolver: Resolver) -> None:
        super().__init__(config, resolver)
        assert config.objective and config.space is not None
        self._objective, self._space = config.objective, config.space
        self._reference = Reference.parse(config.objective.function)

    @classmethod
    def is_named_by(cls, config: Config) -> bool:
        return config.objective is not None

    def settle_config(self) -> None:
        """Loading the function also checks it."""
        function = _load(self._objective.function, self._objective.directory, self.resolver)
        if FOLDS_KEY in self.config.from_preset:
            search = self.config.search
            search = search if takes_fold(function) else search.model_copy(update={"folds": 1})
            self.config = self.config.model_copy(update={"search": search, "from_preset": []})
        if self.config.search.folds > 1 and not takes_fold(function) and (second := second_parameter(function)):
            raise ValueError(
                f"objective.function: search.folds is {self.config.search.folds}, but {second.name!r} has a default, "
                "so it may not be meant for the fold. Name the parameter that is, `fold`"
            )

    def prepare(self, earlier: PreparedRecord | None, like: DatasetDescription | None) -> Preparation:
        objective, space = self._objective, space_from_spec(self._space)
        record = prepared_record(self._space, {"metric": objective.metric, "mode": objective.mode})
        defaults: Params = {}  # what a point leaves out
        if objective.defaults is not None and not earlier:
            with naming("objective.defaults"):
                params = _whole_params(objective.defaults, space)
            try:
                space.encode(params)
                defaults = space.values_in(params)
            except ValueError as error:
                record["notes"].append(f"objective.defaults lie outside the space, so they are run at the end: {error}")
            record["defaults"] = {"params": params, "evaluation": 0 if defaults else None}
        function: str | Closure = objective.function
        if objective.function.startswith(GIVEN):
            function = Closure(self.resolver.function(objective.function, objective.directory))
        runner = partial(FunctionRunner, function, objective.directory, objective.metric)
        return Preparation(record, runner, lambda point: defaults)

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

    def __init__(self, function: str | Closure, directory: Path, metric: str, worker: WorkerContext) -> None:
        here, self._metric = worker.resolver.path(directory), metric
        self._function = (
            _load(function, directory, worker.resolver) if isinstance(function, str) else function.load(here)
        )
        self._waiting: deque[Assignment] = deque()
        self.device = _UNCHECKED_GPU if worker.shape.gpus else CPU
        self._check_gpu(_file_imports_torch(self._function))
        os.chdir(here)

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
            positional, named = arguments_for(self._function, job.params, job.fold, job.seed)
            returned = self._function(*positional, **named)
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
        positional, named = arguments_for(function, {}, 0, 0)
        try:
            inspect.signature(function).bind(*positional, **named)
        except TypeError as error:
            raise ValueError(f"{name} must take (params, fold) or (params): {error}") from None
    return function


def _whole_params(given: Params, space: Space) -> Params:
    """As a job gets them. They may lie outside the space's ranges, as a weight decay of 0 does on a log scale."""
    values = space.values_in(given)
    searched, fixed = flatten(values), flatten({name: space.entries[name] for name in space.entries.keys() - values})
    for name, value in flatten(given).items():
        if name not in searched and (name, value) not in fixed.items():
            raise ValueError(f"{name} is not searched; expected {', '.join(space.parameters)}")
    try:
        return space.params_with(values)
    except KeyError as missing:
        raise ValueError(f"{missing.args[0]}: no value given") from None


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
