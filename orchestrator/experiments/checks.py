"""Checks every search of an experiment before the first one trains."""

from typing import TYPE_CHECKING

from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.experiments.folder import ExperimentFolder, Plan
from flocktune.orchestrator.history import Record
from flocktune.orchestrator.service.preparation import prepare
from flocktune.trainer.errors import DataError

if TYPE_CHECKING:
    from flocktune.trainer.data.dataset import Dataset

_SHARED_TEST_PART = "Some repeats have the same test part, so their deviation understates that between splits."


def check_rows(
    folder: ExperimentFolder, config: Record, plan: Plan | None, source: str
) -> tuple[Plan, list["Dataset"]]:
    """The plan, which is made if there is none yet, and each repeat's split."""
    # Imported here so that an experiment's folder exists before the slow imports begin.
    from flocktune.orchestrator.experiments.rows import plan_rows

    shared, repeats = config["shared"], range(config["experiment"]["repeats"])
    if plan is None:
        whole = _dataset(shared, is_new=True)
        plan = plan_rows(config, whole.shapes, source)
        plan = Plan(plan.rows, plan.notes + whole.notes)
    for repeat in repeats:
        for row in plan.rows:
            search = folder.search(row, repeat)
            earlier = search.read()[0].prepared if search.header.exists() else None
            prepare(Config.from_stored(row.config(shared, repeat)), f"{source}: row {row.name!r}", earlier)
    datasets = [_dataset(plan.rows[0].config(shared, repeat)) for repeat in repeats]
    test_parts = {each.split.test.tobytes() for each in datasets}
    if len(test_parts) < len(datasets) and _SHARED_TEST_PART not in plan.notes:
        plan = Plan(plan.rows, [*plan.notes, _SHARED_TEST_PART])
    return plan, datasets


def _dataset(stored: Record, is_new: bool = False) -> "Dataset":
    from flocktune.trainer.data.dataset import prepare_dataset
    from flocktune.trainer.data.roles import refuse_unsafe_defaults

    config = Config.from_stored(stored)
    assert config.data
    try:
        if is_new:
            refuse_unsafe_defaults(config.data)
        return prepare_dataset(config.data, config.search.folds, config.seed)
    except DataError as error:
        raise InputError(str(error)) from None
