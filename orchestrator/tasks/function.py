"""Runs a user's own function in place of the built-in trainer."""

import importlib
import importlib.util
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
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

from flocktune.orchestrator.core.messages import WITHOUT_GPUS, Assignment, Outcome
from flocktune.trainer.devices import CPU, require_gpu
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import local_path
from flocktune.trainer.jobs import Failed, Trained

MAX_METRICS = 200
_UNCHECKED_GPU = "GPU"  # held by code that doesn't use torch, so that only it knows whether the GPU works
_IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from) torch\b", re.M)


def load_function(reference: str, directory: Path) -> Callable[..., Any]:
    """The function that `train.py:score` or `package.module:score` names."""
    location, _, name = reference.rpartition(":")
    path, directory = local_path(directory / location), local_path(directory)
    if not (path.is_file() if location.endswith(".py") else directory.is_dir()):
        raise InputError(f"objective.function: {path} does not exist (objective.directory says where to look)")
    try:
        with chdir(directory):
            module = _import_file(path) if location.endswith(".py") else _import_module(location, directory)
    except (Exception, SystemExit) as error:
        cause = traceback.format_exception_only(error)[-1].strip()
        raise InputError(f"objective.function: importing {location} failed: {cause}") from None
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"objective.function: {location} has no function named {name}")
    try:
        inspect.signature(function).bind({}, 0, **_seed_argument(function, 0))
    except TypeError as error:
        raise InputError(f"objective.function: {reference} must take (params, fold): {error}") from None
    return function


def _import_module(name: str, directory: Path) -> Any:
    sys.path.insert(0, str(directory))
    return importlib.import_module(name)


def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))
    # The file may share its name with a module that is already loaded.
    name = f"{path.stem}_objective" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _seed_argument(function: Callable[..., Any], seed: int) -> dict[str, int]:
    return {"seed": seed} if "seed" in inspect.signature(function).parameters else {}


def _file_imports_torch(function: Callable[..., Any]) -> bool:
    """Also inside a function, where it has yet to run."""
    file = getattr(inspect.getmodule(function), "__file__", None)
    return bool(file and _IMPORTS_TORCH.search(Path(file).read_bytes()))


class ObjectiveRunner:
    capacity = 1

    def __init__(self, reference: str, directory: Path, metric: str, holds_gpu: bool) -> None:
        self._function = load_function(reference, directory)
        self._metric = metric
        self._waiting: deque[Assignment] = deque()
        self.device = _UNCHECKED_GPU if holds_gpu else CPU
        self._check_gpu(_file_imports_torch(self._function))
        os.chdir(local_path(directory))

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


def _finite(value: Any) -> float | None:
    """Python's, NumPy's and torch's scalars as floats; None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        number = float(value)
    except Exception:
        return None
    return number if math.isfinite(number) else None
