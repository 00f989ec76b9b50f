"""The built-in trainer through the command line, on real Ray and MLflow and a synthetic table."""

import csv
import json
import shutil
import signal
import subprocess
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from benchmarks.harness import (
    FLOCKTUNE,
    answers,
    flocktune,
    free_port,
    journal,
    launch,
    summary_of,
    wait_until,
    write_config,
)
from flocktune.orchestrator import run_search
from flocktune.trainer.data.synthetic import write_synthetic_table
from tests.searches.projects import mirrored, moves

SMALL = {"model": {"width": 16}, "training": {"max_epochs": 30}}
BRIEF = {"training": {"max_epochs": 6}}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "table.parquet"
    write_synthetic_table(path, rows=360)
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("project")
    config = write_config(folder, data={"table": str(table)}, **SMALL, search={"max_evaluations": 24, "folds": 3})
    return folder / "runs", summary_of("search", config, "--run-dir", folder / "runs/first")


@pytest.fixture
def moved(original, runs):
    return shutil.copytree(original[0] / "first", runs / "moved")


def test_the_summary_has_the_winner_and_its_test_scores(original):
    runs, summary = original
    assert (summary["state"], summary["evaluations"], summary["test_looks"]) == ("finished", 24, 1)
    assert summary["folds_trained"] == len(journal(runs / "first", "tell")) < 24 * 3
    assert sum(summary["best"]["params"]["weights"].values()) == pytest.approx(1)
    assert summary["best"]["score"] >= summary["defaults"]["score"]
    assert summary["test"]["accuracy"] > 1 / 6 < summary["test"]["macro_f1"]
    assert moves(runs / "first")[0]["params"] == summary["defaults"]["params"]
    assert summary["defaults"]["params"]["learning_rate"] == 3e-3
    assert summary_of("status", runs / "first") == summary
    assert "synthetic" in flocktune("status", runs / "first").stdout


def test_the_winner_is_saved_and_nothing_is_a_pickle(original):
    runs, summary = original
    description = json.loads((runs / "first/winner/model.json").read_text())
    assert description["model"]["dropout"] == summary["best"]["params"]["dropout"]
    assert sum(member["weight"] for member in description["members"]) == pytest.approx(1)
    suffixes = {path.suffix for path in (runs / "first").rglob("*") if path.is_file()}
    assert suffixes == {".json", ".jsonl", ".safetensors", ".log", ".lock", ".html"}


def test_the_end_of_a_search_states_its_result_and_names_its_report(original):
    runs, summary = original
    assert summary["report"] == str(runs / "first/report.html")
    assert summary["comparison"]["seeds"] == 3
    text = flocktune("status", runs / "first").stdout
    assert f"Report: {summary['report']}" in text
    assert f"a difference of {summary['comparison']['metrics']['score']['difference']:+.3f} (95% interval" in text


def test_mlflow_holds_the_search_and_each_fold(original):
    runs, summary = original
    parent, children = mirrored(summary)
    assert parent.data.metrics["test_accuracy"] == summary["test"]["accuracy"]
    baseline = summary["comparison"]["baseline"]["metrics"]["accuracy"]
    assert (baseline["winner"], baseline["baseline"]) == (
        parent.data.metrics["test_accuracy"],
        parent.data.metrics["baseline_test_accuracy"],
    )
    assert parent.data.metrics["majority_accuracy"] == pytest.approx(1 / 6, abs=0.02)
    assert parent.data.params["model.width"] == "16"
    assert parent.data.params["space.learning_rate.loguniform"] == "[0.000375, 0.012]"
    assert {"dataset.fingerprint", "dataset.split_fingerprint", "version.torch"} <= parent.data.tags.keys()
    client, tells = MlflowClient(summary["mlflow"]["tracking_uri"]), journal(runs / "first", "tell")
    for number, run in children.items():
        scores = {each["fold"]: each["score"] for each in tells if each["evaluation"] == number}
        history = client.get_metric_history(run.info.run_id, "fold_score")
        assert sorted((point.step, point.value) for point in history) == sorted(scores.items())
        assert float(run.data.params["weights.audio"]) == moves(runs / "first")[number]["params"]["weights"]["audio"]
        if len(scores) == 3:
            assert run.data.metrics["score"] == pytest.approx(fmean(scores.values()))
        else:
            assert "score" not in run.data.metrics
            assert run.data.tags["flocktune.progress"] == "partial"
    assert sum("score" not in run.data.metrics for run in children.values()) == summary["partial_evaluations"] > 0


def test_export_writes_every_training(original, tmp_path):
    runs, summary = original
    for name in ("folds.csv", "folds.parquet"):
        assert flocktune("export", runs / "first", tmp_path / name).returncode == 0
    rows = pq.read_table(tmp_path / "folds.parquet").to_pylist()
    assert len(rows) == summary["folds_trained"] + summary["finishing_trainings"]
    searched = {(row["evaluation"], row["fold"]): row["score"] for row in rows if row["stage"] == "search"}
    assert searched == {(each["evaluation"], each["fold"]): each["score"] for each in journal(runs / "first", "tell")}
    with (tmp_path / "folds.csv").open() as file:
        assert [float(row["score"]) for row in csv.DictReader(file)] == [row["score"] for row in rows]


def test_ui_serves_the_store(original):
    runs, summary = original
    port = free_port()
    with launch(FLOCKTUNE, "ui", runs / "first", "--port", port, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/"))
            run = MlflowClient(f"http://127.0.0.1:{port}").get_run(summary["mlflow"]["run_id"])
        finally:
            server.terminate()
    assert run.data.metrics["best_score"] == summary["best"]["score"]


def test_an_existing_run_folder_is_never_overwritten(original):
    runs, _ = original
    before = journal(runs / "first")
    result = flocktune("search", runs.parent / "search.yaml", "--run-dir", runs / "first")
    assert (result.returncode, "flocktune resume" in result.stderr) == (2, True)
    assert journal(runs / "first") == before


def test_a_moved_search_is_extended_and_its_second_look_is_shown(original, moved, table, tmp_path):
    before = journal(moved, "tell")
    copy = shutil.copy(table, tmp_path / "same.parquet")
    changes = ["search.max_evaluations=30", "cluster.workers=1", f"data.table={copy}"]
    changes.append("space.dropout={uniform: [0, 0.8]}")
    summary = summary_of("resume", moved, *(f"--set={change}" for change in changes))
    assert (summary["state"], summary["evaluations"], summary["test_looks"]) == ("finished", 30, 2)
    assert journal(moved, "tell")[: len(before)] == before
    assert "2 times" in flocktune("status", moved).stdout
    assert summary["mlflow"]["tracking_uri"] != original[1]["mlflow"]["tracking_uri"]
    parent, _ = mirrored(summary)
    assert parent.data.tags["flocktune.test_looks"] == "2"
    assert json.loads(parent.data.tags["flocktune.space"])["dropout"] == {"uniform": [0, 0.8]}
    assert journal(moved, "space")[0]["positions"][0][4] == pytest.approx(0.3 / 0.8)
    assert parent.data.metrics["test_accuracy"] == summary["test"]["accuracy"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("seed=1", "seed was 0 and would be 1"),
        ("model.width=32", "model.width was 16 and would be 32"),
        ("space.dropout={uniform: [0, 0.1]}", "space.dropout: 0.3 is outside [0, 0.1]"),
        ("data.table=other.parquet", "content has changed"),
    ],
)
def test_a_resume_refuses_what_would_change_the_scores(moved, tmp_path, change, named):
    write_synthetic_table(tmp_path / "other.parquet", rows=360, seed=1)
    before = journal(moved)
    result = flocktune("resume", moved, "--set", change, cwd=tmp_path)
    assert result.returncode == 2
    assert named in result.stderr
    assert journal(moved) == before


def test_resume_rebuilds_deleted_runs(moved):
    summary = summary_of("resume", moved)
    parent, children = mirrored(summary)
    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    client.delete_run(parent.info.run_id)
    client.delete_run(children[3].info.run_id)
    client.create_run(parent.info.experiment_id, tags=children[5].data.tags | {"flocktune.revision": "stale"})
    new_parent, rebuilt = mirrored(summary_of("resume", moved))
    assert new_parent.data.metrics == parent.data.metrics
    assert [rebuilt[each].data.metrics for each in children] == [run.data.metrics for run in children.values()]

    client.delete_experiment(parent.info.experiment_id)
    summary = summary_of("resume", moved)
    mirrored(summary, "test (2)")
    assert summary["test_looks"] == 1


@pytest.mark.usefixtures("runs")
def test_test_rows_change_nothing_before_the_final_scoring(table, tmp_path):
    rows = pq.read_table(table).to_pylist()
    for row in rows:
        row["part"] = {0: "test", 1: "test", 2: "validation"}.get(int(row["speaker"][-1]), "train")
    rng = np.random.default_rng(0)
    noise = {"visual": None, "audio": rng.normal(50, 9, 16).tolist(), "label": "sad"}
    tables = {"clean": rows, "changed": [row | noise if row["part"] == "test" else row for row in rows]}
    results = {}
    for name, content in tables.items():
        pq.write_table(pa.Table.from_pylist(content), tmp_path / f"{name}.parquet")
        search = {"max_evaluations": 12, "folds": 2, "max_in_flight": 1}
        data = {"table": f"{name}.parquet", "split": "part"}
        config = write_config(tmp_path, data=data, **SMALL | BRIEF, search=search, cluster={"workers": 1})
        # One driver is this process, as forks share the seed of Python's hashes, on which nothing may depend.
        run = tmp_path / name
        summary = run_search(config, run) if results else summary_of("search", config, "--run-dir", run)
        scores = [
            (each["evaluation"], each["fold"], each["score"]) for each in journal(tmp_path / name, "tell", "confirm")
        ]
        weights = (tmp_path / name / "winner/model.safetensors").read_bytes()
        results[name] = (moves(tmp_path / name), scores, summary["best"], weights), summary["test"]
    assert results["clean"][0] == results["changed"][0]
    assert results["clean"][1] != results["changed"][1]


@pytest.mark.usefixtures("runs")
def test_kills_in_a_long_job_and_in_the_finishing_step_change_nothing(table, tmp_path):
    search = {"max_evaluations": 1, "folds": 2, "checkpoint_every": 0.05, "max_in_flight": 1, "test_seeds": 1}
    training = {"max_epochs": 150, "patience": 150}
    config = write_config(
        tmp_path,
        data={"table": str(table)},
        model={"width": 16},
        training=training,
        search=search,
        cluster={"workers": 1},
    )
    unbroken = summary_of("search", config, "--run-dir", tmp_path / "unbroken", "--set=search.checkpoint_every=600")
    run = tmp_path / "broken"
    commands = (["search", config, "--run-dir", run], ["resume", run])
    for command, pattern in zip(commands, ("search-*.safetensors", "finish-0-1.safetensors"), strict=True):
        with launch(FLOCKTUNE, *command) as driver:
            wait_until(lambda pattern=pattern: list(run.glob(f"checkpoints/{pattern}")))
            driver.send_signal(signal.SIGKILL)
    summary = summary_of("resume", run)
    assert (summary["best"], summary["test_looks"]) == (unbroken["best"], 1)
    assert summary["test"]["loss"] == unbroken["test"]["loss"]
    assert len(journal(run, "confirm")) == 2
    assert not list(run.glob("checkpoints/*.safetensors"))
