"""Users' projects for the end-to-end tests."""

import shutil
from collections import Counter
from pathlib import Path

from benchmarks.harness import journal, mlflow_runs, read_lines, write_config

SPACE = {"weights": {"simplex": ["a", "b", "c"]}, "rate": {"loguniform": [1e-5, 1e-1]}}


def objective_project(folder, function="smooth", space=SPACE, workers=2, **search):
    shutil.copy(Path(__file__).with_name("objectives.py"), folder)
    objective = {"function": f"objectives.py:{function}"}
    return write_config(folder, objective=objective, space=space, search=search, cluster={"workers": workers})


def calls(folder):
    return read_lines(folder / "calls.jsonl")


def moves(run_dir):
    return [record["move"] for record in journal(run_dir, "move")]


def mirrored(summary, experiment=None):
    """The parent run and its children by evaluation, having checked that there is exactly one of each."""
    runs = mlflow_runs(summary["mlflow"]["tracking_uri"], experiment or summary["name"])
    [parent] = [run for run in runs if run.info.run_id == summary["mlflow"]["run_id"]]
    ours = [run for run in runs if run.data.tags["flocktune.search"] == parent.data.tags["flocktune.search"]]
    numbers = Counter(run.data.tags.get("flocktune.evaluation") for run in ours)
    assert numbers == Counter([None, *map(str, range(summary["evaluations"] + summary["history_evaluations"]))])
    assert not [run for run in ours if run.info.status == "RUNNING"]
    children = {int(run.data.tags["flocktune.evaluation"]): run for run in ours if run is not parent}
    assert {run.data.tags["mlflow.parentRunId"] for run in children.values()} == {parent.info.run_id}
    return parent, children
