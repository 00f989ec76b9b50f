"""A user's own function as a task."""

import ast
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flocktune.orchestrator.own_code.callables import Closure, Signature, signature_of
from flocktune.orchestrator.own_code.function_host import Load
from flocktune.orchestrator.own_code.function_program import FunctionProgram
from flocktune.orchestrator.own_code.mlflow_capture import MlflowCapture
from flocktune.orchestrator.own_code.workplace import Workplace
from flocktune.orchestrator.tasks.base import WorkerContext
from flocktune.orchestrator.tasks.objective import ObjectiveTask
from flocktune.orchestrator.tasks.objective_runner import ProgramFactory
from flocktune.search_spaces.entries import naming
from flocktune.trainer.user_code.resolver import GIVEN, Resolver
from flocktune.trainer.user_code.source import Reference

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config

_HOUR = 3600.0


class FunctionTask(ObjectiveTask):
    def __init__(self, config: Config, resolver: Resolver) -> None:
        super().__init__(config, resolver)
        assert self._objective.function
        self._name, self._reference = self._objective.function, Reference.parse(self._objective.function)
        self._import_seconds = 0.0  # on the driver

    @classmethod
    def is_named_by(cls, config: Config) -> bool:
        return config.objective is not None and config.objective.function is not None

    def settle_config(self) -> None:
        """Loading the function also checks it."""
        with naming("objective.function"):
            signature = self._signature()
        self._settle_folds(signature.takes_fold)
        if (folds := self.config.search.folds) > 1 and signature.possible_fold:
            raise ValueError(
                f"objective.function: search.folds is {folds}, but {signature.possible_fold!r} has a default, "
                "so it may not be meant for the fold. Name the parameter that is, `fold`"
            )

    def code_files(self) -> list[Path]:
        return [self._objective.directory / self._reference.source] if self._reference.is_file else []

    def check_for_submission(self) -> None:
        super().check_for_submission()
        directory, (file, name) = self._objective.directory, self._reference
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

    def _signature(self) -> Signature:
        objective, started = self._objective, time.monotonic()
        if self._name.startswith(GIVEN):
            return signature_of(self.resolver.function(self._name, objective.directory), self._name)
        # Imported as on a worker, so that the driver keeps none of its data and none of its settings.
        with closing(Workplace()) as workplace, closing(MlflowCapture(workplace.folder, self._store)) as capture:
            load = Load(self._name, objective.directory, self.resolver, objective.metric, self._store)
            seconds = max(_HOUR, self.config.search.job_timeout or 0)
            (program := FunctionProgram(load, seconds, workplace, capture.variables())).load()
        self._import_seconds = time.monotonic() - started
        return program.signature

    def _program_factory(self) -> ProgramFactory:
        objective = self._objective
        function: str | Closure = self._name
        if self._name.startswith(GIVEN):
            function = Closure(self.resolver.function(self._name, objective.directory))
        # A time limit that suits an epoch may be far too short for the imports.
        seconds = (self.config.search.job_timeout or _HOUR) + (10 * self._import_seconds or 60) + 5
        return partial(_function_program, function, objective.directory, objective.metric, self._store, seconds)


def _function_program(
    function: str | Closure,
    directory: Path,
    metric: str,
    store: str | None,
    seconds: float,
    worker: WorkerContext,
    workplace: Workplace,
    variables: Mapping[str, str],
) -> FunctionProgram:
    load = Load(function, directory, worker.resolver, metric, store, worker.shape.threads, bool(worker.shape.gpus))
    return FunctionProgram(load, seconds, workplace, variables)
