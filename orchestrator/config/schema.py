"""What a config may hold."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from flocktune.cluster.connection import HEAD_ADDRESS_RULE, is_head_address
from flocktune.cluster.placement import MAX_WORKERS, NODE_TIMEOUT, WorkerRequest
from flocktune.orchestrator.budget import Budget
from flocktune.orchestrator.redaction import redact_uris
from flocktune.orchestrator.strategies import DEFAULT_STRATEGY, STRATEGIES
from flocktune.orchestrator.strategies.base import SwarmSettings
from flocktune.search_spaces.spec import space_from_spec
from flocktune.trainer.settings import DataSettings, ModelSettings, TrainingSettings

DEFAULT_EVALUATIONS = 300
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", value.strip().lower()):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError(f"{value!r} is not a time; write seconds, or a number with s, m, h or d, such as 90m")


def _auto(value: Any) -> Any:
    return None if value == "auto" else value


Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=366 * 86400)]
Auto = BeforeValidator(_auto)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls.model_validate_json(json.dumps(stored))


class ObjectiveSettings(Section):
    function: str
    metric: str = "score"
    mode: Literal["max", "min"] = "max"
    directory: Path = Path()  # where `function` is looked up and run

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str) -> str:
        if not re.fullmatch(r".+:\w+", function):
            raise ValueError(f"{function!r} must look like train.py:score or package.module:score")
        return function


class SearchSettings(Section):
    strategy: str = DEFAULT_STRATEGY
    particles: Annotated[Count | None, Auto] = None
    inertia: float = SwarmSettings.inertia
    cognitive: float = SwarmSettings.cognitive
    social: float = SwarmSettings.social
    folds: int = Field(default=5, ge=1, le=100)
    max_evaluations: Count | None = None
    max_folds: Count | None = None
    max_time: Seconds | None = None
    patience: Count | None = None
    points: list[dict[str, Any]] = []
    warm_start: str | None = None
    finalists: int = Field(default=3, ge=1, le=100)
    test_seeds: int = Field(default=3, ge=1, le=20)
    max_in_flight: Annotated[Count | None, Auto] = None
    retries: int = Field(default=3, ge=0, le=100)
    job_timeout: Annotated[Seconds | None, Auto] = None
    checkpoint_every: Seconds = 120.0

    @field_validator("strategy")
    @classmethod
    def _is_known(cls, strategy: str) -> str:
        if strategy not in STRATEGIES:
            raise ValueError(f"{strategy!r} is not one of {', '.join(STRATEGIES)}")
        return strategy

    @model_validator(mode="after")
    def _swarm_is_stable(self) -> Self:
        self.swarm()
        return self

    def swarm(self) -> SwarmSettings:
        return SwarmSettings(self.particles, self.inertia, self.cognitive, self.social)

    def budget(self) -> Budget:
        unlimited = not (self.max_evaluations or self.max_folds or self.max_time)
        evaluations = DEFAULT_EVALUATIONS if unlimited else self.max_evaluations
        return Budget(evaluations, self.max_folds, self.max_time, self.patience)


class ClusterSettings(Section):
    address: str | None = None
    workers: Annotated[Annotated[int, Field(ge=1, le=MAX_WORKERS)] | None, Auto] = None
    gpus_per_worker: Annotated[Annotated[float, Field(ge=0)] | None, Auto] = None
    max_gpus: Annotated[float, Field(ge=0.01)] | None = None
    cohort: Annotated[Count | None, Auto] = None
    node_timeout: Seconds = NODE_TIMEOUT

    @field_validator("address")
    @classmethod
    def _is_a_head(cls, address: str | None) -> str | None:
        if address is not None and not is_head_address(address):
            raise ValueError(HEAD_ADDRESS_RULE)
        return address

    @field_validator("gpus_per_worker")
    @classmethod
    def _ray_can_place_it(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and gpus % 1:
            raise ValueError(f"{gpus} is neither a fraction of one GPU nor a whole number of them")
        return gpus

    @model_validator(mode="after")
    def _a_worker_fits_the_cap(self) -> Self:
        if self.max_gpus and (self.gpus_per_worker or 0) > self.max_gpus:
            raise ValueError(f"gpus_per_worker is {self.gpus_per_worker:g}, more than max_gpus, {self.max_gpus:g}")
        return self

    def request(self) -> WorkerRequest:
        return WorkerRequest(self.workers, self.gpus_per_worker, self.max_gpus, self.node_timeout)


class TrackingSettings(Section):
    uri: str | None = None


class RowSettings(Section):
    """One row of `compare`. Its `model` and `training` are laid over the config's, and its `space` replaces it."""

    name: str = Field(min_length=1, max_length=200)
    modalities: Annotated[list[str], Field(min_length=1)] | None = None
    model: dict[str, Any] = {}
    training: dict[str, Any] = {}
    space: dict[str, Any] | None = None
    search: bool | None = None  # None: as `experiment.search`


class ExperimentSettings(Section):
    """What `compare` and `ablate` read. A search passes over it."""

    repeats: int = Field(default=1, ge=1, le=100)
    search: bool = True  # False trains each row's untuned settings
    models: list[RowSettings] = Field(default=[], max_length=100)  # none: the config's model and its paper's rivals
    ablations: Annotated[list[str], Field(min_length=1)] | None = None  # None: all

    @field_validator("models")
    @classmethod
    def _have_their_own_names(cls, rows: list[RowSettings]) -> list[RowSettings]:
        names = [row.name for row in rows]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} names two rows")
        return rows


class Config(Section):
    name: str = Field(min_length=1, max_length=200)
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataSettings | None = None
    model: ModelSettings | None = None
    training: TrainingSettings | None = None
    objective: ObjectiveSettings | None = None
    space: dict[str, Any] | None = None
    search: SearchSettings = SearchSettings()
    cluster: ClusterSettings = ClusterSettings()
    tracking: TrackingSettings = TrackingSettings()
    experiment: ExperimentSettings = Field(default=ExperimentSettings(), exclude=True)

    @field_validator("space")
    @classmethod
    def _is_a_space(cls, spec: dict[str, Any] | None) -> dict[str, Any] | None:
        if spec is not None:
            if redact_uris(text := json.dumps(spec)) != text:
                raise ValueError("a value holds a credential, and values are logged; read it from the environment")
            space_from_spec(spec)
        return spec

    @model_validator(mode="after")
    def _has_one_thing_to_tune(self) -> Self:
        if self.objective is None and self.data is None:
            raise ValueError("give either data.table, to train the built-in model, or objective.function")
        if self.objective and (self.data or self.model or self.training):
            raise ValueError("objective takes the place of data, model and training; remove one or the other")
        if self.objective and self.space is None:
            raise ValueError("space is missing: an objective of your own has no default space")
        return self

    def code_folders(self) -> list[Path]:
        """Where the user's own objective or model is, and so what a worker must have."""
        if self.objective:
            return [self.objective.directory]
        names = [self.model.name if self.model else "", *(row.model.get("name") for row in self.experiment.models)]
        files = [str(name).rpartition(":")[0] for name in names]
        return list(dict.fromkeys(Path(file).parent for file in files if file.endswith(".py")))

    def stored(self) -> dict[str, Any]:
        """Every setting, defaults included, as JSON values without credentials."""
        builtin = {"model": self.model or ModelSettings(), "training": self.training or TrainingSettings()}
        stored = self.model_copy(update=builtin if self.data else {}).model_dump(mode="json")
        stored["tracking"]["uri"] = self.tracking.uri and redact_uris(self.tracking.uri)
        stored["search"]["max_evaluations"] = self.search.budget().max_evaluations
        return stored
