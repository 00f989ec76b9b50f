"""Whole experiments on real Ray and MLflow and a synthetic table. `story` is in conftest.py."""

import csv
import shutil
import subprocess
import sys

import pytest

from benchmarks.harness import (
    journal,
    mlflow_runs,
    write_config,
)
from flocktune.orchestrator import InputError, experiment_status, resume_experiment, run_comparison
from flocktune.orchestrator.storage.experiment_folder import first_search_in
from flocktune.orchestrator.tracking.location import store_of
from flocktune.trainer.data.synthetic import write_synthetic_table


def test_a_signal_stops_it_and_a_resume_repeats_nothing(story):
    assert (story.running["state"], story.stopped["state"], story.driver.returncode) == ("running", "interrupted", 143)
    assert [row["repeats_finished"] for row in story.stopped["rows"]] == [1, 0]
    assert (story.second_driver.returncode, "another driver" in story.second_driver.stderr) == (2, True)
    assert story.summary["state"] == "finished"
    assert journal(story.run / "rows/full-0") == story.first_row


def test_the_rows_share_a_split_and_the_ablated_one_lacks_its_branch(story):
    full, ablated = story.summary["rows"]
    assert (full["name"], ablated["name"]) == ("full", "without visual")
    datasets = [journal(row["searches"][0]["run_dir"], "prepared")[0]["dataset"] for row in (full, ablated)]
    assert datasets[0]["split_fingerprint"] == datasets[1]["split_fingerprint"]
    assert list(datasets[1]["modalities"]) == ["audio", "text"]
    assert ablated["parameters"] < full["parameters"]
    gap = ablated["difference"]["accuracy"]
    assert gap["low"] < gap["mean"] == pytest.approx(ablated["accuracy"] - full["accuracy"])
    assert gap["mean"] < 0


def test_the_table_is_saved_and_status_shows_it_without_heavy_libraries(story):
    with (story.run / "results.csv").open() as file:
        saved = [(row["name"], float(row["macro_f1"])) for row in csv.DictReader(file)]
    assert saved == [(row["name"], row["macro_f1"]) for row in story.summary["rows"]]
    assert "(synthetic data)" in (story.run / "results.md").read_text()
    assert experiment_status(story.run) == story.summary
    code = "from flocktune.orchestrator.cli.main import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", code, "status", story.run]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"{story.summary['rows'][1]['accuracy']:.3f}" in shown.stdout
    assert not {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()} & {"torch", "ray", "mlflow"}


def test_mlflow_nests_the_rows_under_one_run(story):
    mlflow = story.summary["mlflow"]
    assert store_of(first_search_in(story.run)) == mlflow["tracking_uri"] == f"sqlite:///{story.run.parent}/mlflow.db"
    runs = mlflow_runs(mlflow["tracking_uri"], "test")
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert (parent.info.run_id, parent.info.status, mlflow["up_to_date"]) == (mlflow["run_id"], "FINISHED", True)
    assert parent.data.metrics["without-visual/accuracy"] == story.summary["rows"][1]["accuracy"]
    nested = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == mlflow["run_id"]]
    assert sorted(run.data.tags["flocktune.row"] for run in nested) == ["full", "without visual"]


def test_further_repeats_are_refused_on_a_changed_table(story, tmp_path):
    moved = shutil.copytree(story.run, tmp_path / "moved")
    write_synthetic_table(tmp_path / "other.parquet", rows=360, seed=1)
    with pytest.raises(InputError, match="content has changed"):
        resume_experiment(moved, {"experiment.repeats": 2, "data.table": str(tmp_path / "other.parquet")})
    assert (experiment_status(moved)["state"], experiment_status(moved)["repeats"]) == ("finished", 1)


BROKEN_MODEL = """
from torch import nn

class Broken(nn.Module):
    def __init__(self, settings, shapes, classes):
        raise RuntimeError("not written yet")
"""


def test_a_row_that_fails_is_named_and_the_others_go_on(story, table, tmp_path):
    (tmp_path / "nets.py").write_text(BROKEN_MODEL)
    config = write_config(
        tmp_path,
        name="with a broken row",
        data={"table": str(table)},
        model={"width": 8},
        training={"max_epochs": 1},
        search={"folds": 1},
        cluster={"workers": 1},
        tracking={"uri": story.summary["mlflow"]["tracking_uri"]},
        experiment={"search": False, "models": ["nets.py:Broken", "lmf"]},
    )
    summary = run_comparison(config, tmp_path / "run")
    broken, sound = summary["rows"]
    assert (summary["state"], broken["accuracy"], sound["searches"][0]["evaluations"]) == ("failed", None, 1)
    assert 0 < sound["accuracy"] < 1
    assert "row 'nets.py:Broken'" in summary["message"]
    assert "not written yet" in summary["message"]
    assert "Broken (failed)" in (tmp_path / "run/results.md").read_text()
