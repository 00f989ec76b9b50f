"""What every kind of task promises. A new kind needs only its line in EXAMPLES."""

import json
import math
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from flocktune.orchestrator import InputError, export_folds, search_status, write_report
from flocktune.orchestrator.config.loading import build_config
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.service.preparation import build_study, prepare
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import TASKS, task_for
from flocktune.orchestrator.tasks.builtin import BuiltinTask
from flocktune.orchestrator.tasks.command import CommandTask
from flocktune.orchestrator.tasks.function import FunctionTask
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.jobs import Failed, Trained
from flocktune.trainer.user_code.resolver import Resolver
from tests.tasks.driving import drive, start_runner, train

FUNCTION = """
import random

def loss(params, fold):
    return {"loss": params["x"] ** 2 + random.random() / 10}
"""
SCRIPT = """
import json, random, sys

print(json.dumps({"loss": float(sys.argv[1]) ** 2 + random.Random(sys.argv[2]).random() / 10}))
"""


def builtin(project):
    write_synthetic_table(project / "table.parquet", 360)
    return {"data": {"table": "table.parquet"}, "model": {"width": 8, "heads": 2}, "training": {"max_epochs": 2}}


def function(project):
    (project / "parabola.py").write_text(FUNCTION)
    objective = {"function": "parabola.py:loss", "metric": "loss", "mode": "min"}
    return {"objective": objective, "space": {"x": {"uniform": [-1, 1]}}}


def command(project):
    (project / "parabola.py").write_text(SCRIPT)
    objective = {"command": ["python", "parabola.py", "{x}", "{seed}"], "metric": "loss", "mode": "min"}
    return {"objective": objective, "space": {"x": {"uniform": [-1, 1]}}}


# For each kind: what writes its inputs and gives its config, and parameters with which a job fails.
EXAMPLES = {
    BuiltinTask: (builtin, {"learning_rate": 1e30}),
    FunctionTask: (function, {"x": "text"}),
    CommandTask: (command, {"x": "text"}),
}


@pytest.fixture(params=TASKS, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture
def config(kind, tmp_path):
    (project := tmp_path / "project").mkdir()
    search = {"max_evaluations": 4, "folds": 2, "finalists": 2, "test_seeds": 2}
    with chdir(tmp_path):  # a runner may change the working directory
        yield build_config({"name": "any", "search": search, **EXAMPLES[kind][0](project)}, {}, "any.yaml", project)


def test_a_config_names_exactly_one_kind(kind, config):
    assert [each for each in TASKS if each.is_named_by(config)] == [kind]


def test_what_it_prepares_is_json_and_the_same_on_a_resume(config):
    record = prepare(task_for(config), "any.yaml").record
    assert json.loads(json.dumps(record)) == record == prepare(task_for(config), "any.yaml").record
    assert prepare(task_for(config), "any.yaml", record).record == record


def test_a_missing_input_is_refused_by_its_name_and_only_when_it_is_checked(config, tmp_path):
    name = Path(task_for(config).table() or task_for(config).code_files()[0]).name
    shutil.rmtree(tmp_path / "project")
    task = task_for(config)
    with pytest.raises(InputError, match=name):
        prepare(task, "any.yaml")


def test_it_needs_no_file_but_those_that_it_says_to_send(config, tmp_path):
    task, copies = task_for(config), {}
    task.check_for_submission()
    for index, original in enumerate([*task.code_folders(), *filter(None, [task.table()])]):
        copies[original] = (shutil.copytree if original.is_dir() else shutil.copy)(original, tmp_path / f"{index}")
    shutil.rmtree(tmp_path / "project")
    preparation = prepare(task_for(config, Resolver(copies)), "any.yaml")
    job = build_study(config, preparation.record).ask()
    [outcome] = train(start_runner(preparation, Resolver(copies)), [Assignment("job", job.params, job.fold, 0)])
    assert isinstance(outcome, Trained)


def test_each_job_ends_once_with_a_score_that_its_seed_decides_whatever_fails_beside_it(kind, config):
    preparation = prepare(task_for(config), "any.yaml")
    runner, params = start_runner(preparation), build_study(config, preparation.record).ask().params
    jobs = [Assignment(key, params, 0, seed) for key, seed in (("a", 1), ("c", 1), ("d", 2))]
    first, failed, again, other = train(runner, [*jobs, Assignment("b", params | EXAMPLES[kind][1], 0, 1)])
    runner.take_verdict("a", False)  # a stop may arrive after the job has ended
    assert (type(failed), failed.key, runner.held, runner.device) == (Failed, "b", 0, "CPU")
    assert math.isfinite(first.metrics[preparation.record["objective"]["metric"]])
    assert first.metrics == pytest.approx(again.metrics)
    assert first.metrics != other.metrics


def test_a_search_finishes_and_every_output_reads_it(config, tmp_path):
    keys = drive(config, run := tmp_path / "run")
    summary, (state, _) = search_status(run), RunFolder(run).read()
    assert (summary["state"], summary["best"]["partial"]) == ("finished", False)
    assert summary["folds_trained"] + summary["finishing_trainings"] == len(keys) == export_folds(run, "folds.csv")
    assert (run / "winner").exists() == state.keeps_model == bool(summary["model_dir"])
    assert bool(summary["test"]) == bool(state.dataset)
    assert f"evaluation {summary['best']['evaluation']}" in Path(write_report(run)).read_text()


def test_stopped_after_every_job_it_repeats_none_and_finds_the_same(config, tmp_path):
    whole, keys = drive(config, tmp_path / "whole"), []
    while more := drive(config, tmp_path / "stopped", most_jobs=1):
        keys += more
    assert keys == whole
    stopped, unbroken = (search_status(tmp_path / name) for name in ("stopped", "whole"))
    assert all(stopped[key] == unbroken[key] for key in ("state", "best", "test", "comparison"))


def test_a_worker_loads_no_heavy_library_with_its_task():
    heavy = "{'mlflow', 'pyarrow', 'pydantic', 'scipy', 'sklearn', 'torch'}"
    script = f"import sys, flocktune.orchestrator.tasks; print(*{heavy} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
