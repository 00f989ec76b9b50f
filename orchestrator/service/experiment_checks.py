"""Checks every search of an experiment before the first one trains."""

from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.core.records import PreparedRecord
from flocktune.orchestrator.service.experiment_rows import plan_rows
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.storage.experiment_folder import ExperimentConfig, ExperimentFolder, Plan
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.user_code.resolver import Resolver

_SHARED_TEST_PART = "Some repeats have the same test part, so their deviation understates that between splits."


def check_rows(
    folder: ExperimentFolder, config: ExperimentConfig, source: str, resolver: Resolver
) -> tuple[Plan, list[Dataset]]:
    """The plan, which is made if the folder has none yet, and each repeat's split."""
    shared, repeats, plan = config["shared"], range(config["experiment"]["repeats"]), folder.read_plan()
    # The first search that began settled how the table is read. The others read it alike, whenever they begin.
    begun = (_prepared(folder.search(row, 0)) for row in (plan.rows if plan else ()))
    whole = Config.from_stored(shared).dataset(resolver, next((each["dataset"] for each in begun if each), None))
    like = whole.describe()
    if plan is None:
        plan = plan_rows(config, whole.shapes, source, resolver)
        plan.notes.extend(whole.notes)
    for repeat in repeats:
        for row in plan.rows:
            task = task_for(Config.from_stored(row.config(shared, repeat)), resolver)
            prepare(task, f"{source}: row {row.name!r}", _prepared(folder.search(row, repeat)), like)
    datasets = [Config.from_stored(plan.rows[0].config(shared, repeat)).dataset(resolver, like) for repeat in repeats]
    test_parts = {each.split.test.tobytes() for each in datasets}
    if len(test_parts) < len(datasets) and _SHARED_TEST_PART not in plan.notes:
        plan.notes.append(_SHARED_TEST_PART)
    return plan, datasets


def _prepared(search: RunFolder) -> PreparedRecord | None:
    return search.read()[0].prepared if search.header.exists() else None
