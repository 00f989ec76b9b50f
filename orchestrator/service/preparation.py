"""Checks a search's inputs and settles what it will search, before Ray starts."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.config.binding import TrainerSettings, default_spec
from flocktune.orchestrator.config.schema import Config, ObjectiveSettings
from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks.function import ObjectiveRunner, load_function
from flocktune.search_spaces import Params, Space
from flocktune.search_spaces.space import naming, space_from_spec
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.errors import DataError, InputError
from flocktune.trainer.files.locations import origin
from flocktune.trainer.settings import ModelSettings, TrainingSettings

if TYPE_CHECKING:
    from flocktune.orchestrator.execution.delivery import Delivery

_WARM_START_POINTS = 8


@dataclass(frozen=True)
class Preparation:
    record: Record  # what the journal keeps of it
    runner_for: Callable[[WorkerShape, "Delivery"], Callable[[], Any]]
    defaults_for: Callable[[Params], Params] = lambda point: {}  # the untuned values of what a point leaves out


def prepare(config: Config, source: str, earlier: Record | None, like: DatasetDescription | None = None) -> Preparation:
    """On a resume, `earlier` is the record of the first preparation, which the data must still match.

    For a row of an experiment, `like` describes the experiment's dataset, so that all rows read the table alike.
    """
    if earlier:
        like, config = earlier["dataset"], config.model_copy(update={"from_preset": earlier.get("from_preset", [])})
    try:
        preparation = _for_objective(config, config.objective) if config.objective else _for_trainer(config, like)
        if earlier:
            _require_same_data(config, earlier, preparation.record)
            return Preparation(earlier, preparation.runner_for)
        _add_points(config, preparation)
    except DataError:
        raise
    except ValueError as error:
        raise InputError(redact(f"{source}: {error}")) from None
    return preparation


def build_study(config: Config, prepared: Record, **options: Any) -> Study:
    search = config.search
    return Study(
        space_from_spec(prepared["space"]),
        config.objective.mode if config.objective else "max",
        search.folds,
        config.seed,
        search.strategy,
        swarm=search.swarm(),
        budget=search.budget(),
        points=prepared["points"],
        **options,
    )


def _for_objective(config: Config, objective: ObjectiveSettings) -> Preparation:
    load_function(objective.function, objective.directory)
    record: Record = {"kind": "prepared", "space": config.space, "dataset": None, "defaults": None, "notes": []}
    runner = partial(ObjectiveRunner, objective.function, objective.directory, objective.metric)
    return Preparation(record, lambda shape, _: partial(runner, holds_gpu=bool(shape.gpus)))


def _for_trainer(config: Config, like: DatasetDescription | None) -> Preparation:
    # Imported here because a user's own objective needs neither pyarrow nor scikit-learn.
    from flocktune.orchestrator.tasks.builtin import CohortRunner
    from flocktune.trainer.data.dataset import prepare_dataset

    assert config.data
    dataset = prepare_dataset(config.data, config.search.folds, config.seed, like=like)
    settings = TrainerSettings(
        config.model or ModelSettings(), config.training or TrainingSettings(), config.from_preset
    )
    spec = config.space or default_spec(settings.model, dataset.modalities)
    space = space_from_spec(spec)
    settings.check(space, dataset.shapes)
    defaults_for = partial(settings.default_params, space, dataset.modalities)
    defaults = defaults_for({})
    settings = settings.with_params(defaults)
    record = {
        "kind": "prepared",
        "space": spec,
        "dataset": {**dataset.describe(), "fingerprint": dataset.fingerprint},
        "majority_baseline": dataset.majority_baseline(settings.training.accuracy_weight),
        "defaults": {"params": defaults, "evaluation": 0 if _lies_in(space, defaults) else None},
        "from_preset": config.from_preset,
        "notes": dataset.notes,
    }

    def runner_for(shape: WorkerShape, delivery: "Delivery") -> Callable[[], CohortRunner]:
        fetch = partial(delivery.fetch_table, dataset.path, origin(dataset.source), dataset.fingerprint)
        anywhere = replace(dataset, fetch=fetch)
        return partial(CohortRunner, anywhere, settings, config.search.checkpoint_every, shape)

    return Preparation(record, runner_for, defaults_for)


def _require_same_data(config: Config, earlier: Record, now: Record) -> None:
    if config.data is None:
        return
    for key, what in (("fingerprint", "the table's content"), ("split_fingerprint", "its split into parts and folds")):
        if earlier["dataset"][key] != now["dataset"][key]:
            raise DataError(
                f"{config.data.table}: {what} has changed since this search began ({key} {now['dataset'][key]}, was "
                f"{earlier['dataset'][key]}). Name the original with --set data.table=PATH, or start a new search"
            )


def _add_points(config: Config, preparation: Preparation) -> None:
    """The first evaluations: the untuned defaults, the user's points, then an earlier search's best."""
    record, defaults = preparation.record, preparation.defaults_for({})
    space = space_from_spec(record["space"])
    points = [defaults] if _lies_in(space, defaults) else []
    for index, point in enumerate(config.search.points):
        with naming(f"search.points.{index}"):
            if unknown := point.keys() - space.parameters.keys():
                raise ValueError(f"{', '.join(unknown)} is not searched; expected {', '.join(space.parameters)}")
            points.append(preparation.defaults_for(point) | point)
            space.encode(points[-1])
    if config.search.warm_start:
        with naming("search.warm_start"):
            points += _best_points_of(config.search.warm_start, space, defaults)
    searched = ({name: point[name] for name in space.parameters} for point in points)
    record["points"] = list({json.dumps(point, sort_keys=True): point for point in searched}.values())


def _best_points_of(run_dir: str, space: Space, defaults: Params) -> list[Params]:
    """Only positions carry over. Scores don't, because the data or the model may differ."""
    state, records = RunFolder(run_dir).read()
    if state.prepared is None or not state.history.ended:
        raise ValueError(f"{run_dir} has no results yet")
    study = build_study(Config.from_stored(state.config), state.prepared, records=records)
    winner = [] if state.winner is None else [study.history.evaluations[state.winner]]
    points = [defaults | each.params for each in winner + study.ranking(10 * _WARM_START_POINTS)]
    if usable := [point for point in points if _lies_in(space, point)]:
        return usable[:_WARM_START_POINTS]
    raise ValueError(f"none of the best evaluations of {run_dir} lies in this search's space")


def _lies_in(space: Space, params: Params) -> bool:
    try:
        space.encode(params)
    except ValueError:
        return False
    return True
