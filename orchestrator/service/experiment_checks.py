"""Checks every search of an experiment before the first one trains."""

from typing import TYPE_CHECKING

from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.storage.experiment_folder import ExperimentFolder, Plan
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.trainer.data.description import DatasetDescription

if TYPE_CHECKING:
    from flocktune.trainer.data.prepared import Dataset

_SHARED_TEST_PART = "Some repeats have the same test part, so their deviation understates that between splits."


def check_rows(
    folder: ExperimentFolder, config: Record, plan: Plan | None, source: str
) -> tuple[Plan, list["Dataset"]]:
    """The plan, which is made if there is none yet, and each repeat's split."""
    # Imported here so that an experiment's folder exists before the slow imports begin.
    from flocktune.orchestrator.service.experiment_rows import plan_rows

    shared, repeats = config["shared"], range(config["experiment"]["repeats"])
    whole = _dataset(shared, _first_dataset(folder, plan))
    like = whole.describe()
    if plan is None:
        plan = plan_rows(config, whole.shapes, source)
        plan = Plan(plan.rows, plan.notes + whole.notes)
    for repeat in repeats:
        for row in plan.rows:
            earlier = _prepared(folder.search(row, repeat))
            prepare(Config.from_stored(row.config(shared, repeat)), f"{source}: row {row.name!r}", earlier, like=like)
    datasets = [_dataset(plan.rows[0].config(shared, repeat), like) for repeat in repeats]
    test_parts = {each.split.test.tobytes() for each in datasets}
    if len(test_parts) < len(datasets) and _SHARED_TEST_PART not in plan.notes:
        plan = Plan(plan.rows, [*plan.notes, _SHARED_TEST_PART])
    return plan, datasets


def _prepared(search: RunFolder) -> Record | None:
    return search.read()[0].prepared if search.header.exists() else None


def _first_dataset(folder: ExperimentFolder, plan: Plan | None) -> DatasetDescription | None:
    """How the first search that began read the table. The others must read it alike, whenever they begin."""
    begun = (_prepared(folder.search(row, 0)) for row in (plan.rows if plan else ()))
    return next((record["dataset"] for record in begun if record), None)


def _dataset(stored: Record, like: DatasetDescription | None) -> "Dataset":
    from flocktune.trainer.data.dataset import prepare_dataset

    config = Config.from_stored(stored)
    assert config.data
    return prepare_dataset(config.data, config.search.folds, config.seed, like=like)
