"""What is tuned. A new kind of task is a module here and a line in `TASKS`."""

from typing import TYPE_CHECKING

from flocktune.orchestrator.tasks.base import Task
from flocktune.orchestrator.tasks.builtin import BuiltinTask
from flocktune.orchestrator.tasks.command import CommandTask
from flocktune.orchestrator.tasks.function import FunctionTask
from flocktune.trainer.user_code.resolver import Resolver

if TYPE_CHECKING:  # workers import this package, and have no use for pydantic
    from flocktune.orchestrator.config.schema import Config

TASKS: list[type[Task]] = [
    BuiltinTask,
    FunctionTask,
    CommandTask,
]


def task_for(config: Config, resolver: Resolver | None = None) -> Task:
    """Without a `resolver`, the files that the config names are read where it says."""
    return next(kind for kind in TASKS if kind.is_named_by(config))(config, resolver or Resolver())
