"""What a user's function and a user's command share as tasks."""

from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flocktune.orchestrator.config.goal_settings import goals_in
from flocktune.orchestrator.config.keys import FOLDS_KEY, flatten
from flocktune.orchestrator.core.records import PreparedRecord
from flocktune.orchestrator.core.redaction import redact_uris
from flocktune.orchestrator.tasks.base import Preparation, Task, prepared_record
from flocktune.orchestrator.tasks.objective_finishing import RepeatFinalists
from flocktune.orchestrator.tasks.objective_runner import ObjectiveRun, ObjectiveRunner, ProgramFactory
from flocktune.search_spaces import Params, Space
from flocktune.search_spaces.entries import naming
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.user_code.resolver import Resolver

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config


class ObjectiveTask(Task):
    input_name = "objective"
    runs_user_code = True
    finishing = RepeatFinalists

    def __init__(self, config: Config, resolver: Resolver) -> None:
        super().__init__(config, resolver)
        assert config.objective and config.space is not None
        self._objective, self._space = config.objective, config.space
        self._notes: list[str] = []

    @property
    def _store(self) -> str | None:
        return self.tracking_uri and redact_uris(self.tracking_uri)

    @abstractmethod
    def _program_factory(self) -> ProgramFactory:
        """It is sent to the workers, so it must pickle."""

    def prepare(self, earlier: PreparedRecord | None, like: DatasetDescription | None) -> Preparation:
        objective, space = self._objective, space_from_spec(self._space)
        record = prepared_record(self._space, {"metric": objective.metric, "mode": objective.mode})
        record["notes"] += self._notes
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
        program, (metric, *needed) = self._program_factory(), goals_in(self.config.stored()).names
        run = ObjectiveRun(program, objective.directory, metric, tuple(needed), objective.max_steps, self._store)
        return Preparation(record, partial(ObjectiveRunner, run), lambda point: defaults)

    def code_folders(self) -> list[Path]:
        return [self._objective.directory]

    def check_for_submission(self) -> None:
        if not self._objective.directory.is_dir():
            raise ValueError(f"objective.directory: {self._objective.directory} is not a folder")

    def _settle_folds(self, takes_fold: bool) -> None:
        if FOLDS_KEY in self.config.from_preset:
            search = self.config.search if takes_fold else self.config.search.model_copy(update={"folds": 1})
            self.config = self.config.model_copy(update={"search": search, "from_preset": []})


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
