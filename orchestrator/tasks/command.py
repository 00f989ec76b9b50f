"""A user's own program as a task."""

import os
import shutil
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flocktune.orchestrator.own_code.command_line import JOB_VALUES, named_values, placeholders
from flocktune.orchestrator.own_code.command_program import CommandProgram, program_path
from flocktune.orchestrator.own_code.workplace import Workplace
from flocktune.orchestrator.tasks.base import WorkerContext
from flocktune.orchestrator.tasks.objective import ObjectiveTask
from flocktune.orchestrator.tasks.objective_runner import ProgramFactory
from flocktune.search_spaces.entries import naming
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.devices import CPU, UNCHECKED_GPU
from flocktune.trainer.user_code.resolver import Resolver

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config


class CommandTask(ObjectiveTask):
    def __init__(self, config: Config, resolver: Resolver) -> None:
        super().__init__(config, resolver)
        assert self._objective.command
        self._arguments = self._objective.command

    @classmethod
    def is_named_by(cls, config: Config) -> bool:
        return config.objective is not None and config.objective.command is not None

    def settle_config(self) -> None:
        with naming("objective.command"):
            self._check_placeholders()
            _check_program(self._arguments, self.resolver.path(self._objective.directory))
        self._settle_folds("fold" in placeholders(self._arguments))

    def code_files(self) -> list[Path]:
        directory = self._objective.directory
        named = (directory / each for each in self._arguments if not (Path(each).is_absolute() or ".." in each))
        # Path.is_file raises for an argument that is too long to be a name.
        return [each for each in named if os.path.isfile(each)]  # noqa: PTH113

    def names_in_config(self) -> str:
        return " ".join([super().names_in_config(), *(f'"{each}"' for each in self._arguments)])

    def check_for_submission(self) -> None:
        super().check_for_submission()
        with naming("objective.command"):
            self._check_placeholders()

    def _program_factory(self) -> ProgramFactory:
        return partial(_command_program, self._arguments, self._objective.directory, self._objective.metric)

    def _check_placeholders(self) -> None:
        space, used = space_from_spec(self._space), placeholders(self._arguments)
        example = space.example_values()
        known = [*named_values(space.params_with(example) | space.entries | example)]
        for name in used:
            if name in JOB_VALUES and name in known:
                raise ValueError(f"{{{name}}} is the job's own, and also in the space; rename that parameter")
            if name not in (*JOB_VALUES, *known):
                choices = get_close_matches(name, [*known, *JOB_VALUES], n=1) or [*known, *JOB_VALUES]
                raise ValueError(
                    f"{{{name}}} is not in the space; expected {', '.join(choices)}. "
                    f"For plain text, write {{{{{name}}}}}"
                )
        unused = [
            name
            for name in space.parameters
            if not any(f"{name}.".startswith(f"{each}.") or each.startswith(f"{name}.") for each in used)
        ]
        self._notes = [
            f"objective.command doesn't pass on {{{name}}}, so searching it does nothing." for name in unused
        ]


def _check_program(arguments: list[str], folder: Path) -> None:
    program, *rest = arguments
    if not folder.is_dir():
        raise ValueError(f"{folder} does not exist (objective.directory says where to run {' '.join(arguments[:2])})")
    if placeholders([program]):
        return
    if not shutil.which(folder / program if "/" in program else program, path=program_path()):
        hint = f". For the file in {folder}, write ./{program}" if shutil.which(folder / program) else ""
        raise ValueError(f"{program} is no program that can be run here{hint}")
    script = rest[0] if rest and Path(program).name.startswith("python") and rest[0].endswith(".py") else None
    if script and not placeholders([script]) and not (folder / script).is_file():
        raise ValueError(f"{folder / script} does not exist (objective.directory says where to look)")


def _command_program(
    arguments: list[str],
    directory: Path,
    metric: str,
    worker: WorkerContext,
    workplace: Workplace,
    variables: Mapping[str, str],
) -> CommandProgram:
    _check_program(arguments, here := worker.resolver.path(directory))
    device = UNCHECKED_GPU if worker.shape.gpus else CPU
    return CommandProgram(arguments, here, metric, device, worker.run_files, workplace, variables)
