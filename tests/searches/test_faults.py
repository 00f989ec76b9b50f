"""Objectives, workers and tracking servers that misbehave."""

import os
import re
import shutil
import socket
from collections import Counter

import pytest

from benchmarks.harness import FLOCKTUNE, MlflowServer, flocktune, journal, launch, mlflow_runs, summary_of, wait_until
from tests.searches.projects import calls, mirrored, objective_project

pytestmark = pytest.mark.usefixtures("runs")

FAILURES = {
    "raises": "RuntimeError: no route to postgres://***@db/x with ***",
    "exits": "SystemExit: 3",
    "dies": "its process died 2 times, last with: exit status 1",
    "hangs": "timed out after 5 s",
    "nan": "score is nan, not a finite number",
    "nothing": "score is None",
    "wrong key": "returned no 'score', only ['accuracy']",
}


def test_each_fault_fails_its_evaluation_alone(tmp_path):
    space = {"fault": {"choice": [*FAILURES, "dies once", "raises once", "odd", "penalty", "=none"]}}
    search = {"folds": 1, "retries": 1, "job_timeout": 5, "max_evaluations": 100}
    config = objective_project(tmp_path, "faulty", space, **search)
    meddling = {
        "MLFLOW_RUN_ID": "0" * 32,
        "MLFLOW_EXPERIMENT_NAME": "other",
        "MLFLOW_EXPERIMENT_ID": "77",
        "MLFLOW_ENABLE_ASYNC_LOGGING": "true",
        "MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING": "true",
        "MLFLOW_TRUNCATE_LONG_VALUES": "false",
        "SERVICE_TOKEN": "s3cret-t0ken",
    }
    summary = summary_of("search", config, "--run-dir", tmp_path / "run", env=os.environ | meddling)
    assert (summary["evaluations"], summary["failed_evaluations"], summary["best"]["score"]) == (12, 7, 0.5)
    runs = {run.data.params["fault"]: run for run in mirrored(summary)[1].values()}
    for fault, run in runs.items():
        assert run.info.status == ("FAILED" if fault in FAILURES else "FINISHED")
        assert FAILURES.get(fault, "") in run.data.tags.get("flocktune.error", "")
    assert 'objectives.py", line' in runs["raises"].data.tags["flocktune.error"]
    assert sorted(value for key, value in runs["odd"].data.metrics.items() if key.startswith("fold_")) == [
        0.25,
        1,
        2,
        3,
        4,
        6,
        7,
    ]
    executions = Counter(call["fault"] for call in calls(tmp_path))
    assert [executions[fault] for fault in ("dies", "hangs", "raises", "raises once", "nan")] == [2, 1, 2, 2, 1]

    stored = b"".join(path.read_bytes() for path in [*(tmp_path / "run").rglob("*.*"), tmp_path / "mlflow.db"])
    assert b"hunter2" not in stored
    assert b"s3cret" not in stored
    assert flocktune("export", tmp_path / "run", tmp_path / "folds.csv").returncode == 0
    assert '"\'=none"' in (tmp_path / "folds.csv").read_text()


def test_a_search_whose_first_evaluations_all_fail_stops_with_the_cause(tmp_path):
    config = objective_project(tmp_path, "broken", strategy="random", folds=2, max_evaluations=500)
    result = flocktune("search", config, "--run-dir", tmp_path / "run")
    assert result.returncode == 1
    assert "KeyError: 'learning_rat'" in result.stderr
    assert len(calls(tmp_path)) < 100
    assert summary_of("status", tmp_path / "run")["state"] == "failed"

    source = tmp_path / "objectives.py"
    source.write_text(source.read_text().replace("learning_rat", "rate"))
    summary = summary_of("resume", tmp_path / "run", "--set", "search.max_evaluations=25")
    assert (summary["state"], summary["evaluations"], summary["failed_evaluations"]) == ("finished", 25, 0)
    for run in mirrored(summary)[1].values():
        assert (run.info.status, run.data.tags.get("flocktune.error")) == ("FINISHED", None)


def test_a_finished_search_names_its_commonest_failure_and_a_resume_tries_the_mended_code(tmp_path, empty_store):
    space = {"fault": {"choice": ["exits", "odd", "penalty"]}}
    config, run = objective_project(tmp_path, "faulty", space, workers=1, folds=1), tmp_path / "run"
    result = flocktune("search", config, "--run-dir", run)
    assert result.returncode == 0
    assert re.search(r"commonest cause of failure, in 1 evaluation:\nTraceback.*\nSystemExit: 3\n", result.stdout, re.S)
    assert f"Trained on: CPU ({socket.gethostname()})" in result.stdout
    shutil.copy(empty_store, tmp_path / "other.db")
    refilled = summary_of("resume", run, "--set", f"tracking.uri=sqlite:///{tmp_path}/other.db")
    assert (refilled["mlflow"]["up_to_date"], len(calls(tmp_path))) == (True, 7)  # with the leader's repeat

    source = tmp_path / "objectives.py"
    source.write_text(source.read_text().replace("sys.exit(3)", "return 1.0"))
    summary = summary_of("resume", run)
    assert (summary["state"], summary["commonest_failure"]) == ("finished", None)
    assert summary["best"]["params"] == {"fault": "exits"}
    assert Counter(call["fault"] for call in calls(tmp_path)) == {"exits": 6, "odd": 2, "penalty": 1}
    parent = mirrored(summary)[0].data
    assert parent.metrics["best_score"] == 1.0
    assert (parent.tags["flocktune.devices"], parent.tags["flocktune.commonest_failure"]) == ("CPU", "")


def test_mlflow_catches_up_after_an_outage_and_its_password_is_never_stored(tmp_path):
    config = objective_project(tmp_path, workers=1, strategy="random", folds=1, max_evaluations=100_000)
    server, run = MlflowServer(tmp_path), tmp_path / "run"
    (tmp_path / "mlflow.db").rename(tmp_path / "server.db")
    uri = server.uri.replace("://", "://ann:hunter2@")
    environment = os.environ | {"JOB_SECONDS": "0.5", "MLFLOW_TRACKING_URI": uri}

    def trains_on(folds):
        target = len(journal(run, "tell")) + folds
        wait_until(lambda: len(journal(run, "tell")) >= target)

    def mirrors_all_so_far():
        target = len(journal(run, "tell"))
        wait_until(
            lambda: summary_of("status", run)["mlflow"]["run_id"] and len(mlflow_runs(server.store, "test")) > target
        )

    with launch(
        FLOCKTUNE, "search", config, "--run-dir", run, "--set", f"tracking.uri={uri}", env=environment
    ) as driver:
        try:
            for _ in range(2):
                server.stop()
                trains_on(8)
                server.start()
                mirrors_all_so_far()
            server.stop()
            # Now a server that accepts connections and never answers.
            with socket.create_server(("127.0.0.1", server.port)):
                trains_on(12)
                driver.terminate()
                assert driver.wait() == 143
        finally:
            driver.kill()
            server.stop()

    budget = f"search.max_evaluations={len(journal(run, 'move'))}"
    behind = summary_of("resume", run, "--set", budget, env=environment)
    assert (behind["state"], behind["mlflow"]["up_to_date"]) == ("finished", False)
    assert "MLflow is behind" in flocktune("status", run).stdout
    assert (run / "report.html").exists()
    try:
        server.start()
        summary = summary_of("resume", run, env=environment)
    finally:
        server.stop()
    assert summary["mlflow"]["up_to_date"]
    [attached] = tmp_path.glob(f"mlartifacts/*/{summary['mlflow']['run_id']}/artifacts/report.html")
    assert attached.read_bytes() == (run / "report.html").read_bytes()
    mirrored(summary | {"mlflow": summary["mlflow"] | {"tracking_uri": server.store}})
    assert b"hunter2" not in b"".join(path.read_bytes() for path in [*run.rglob("*.*"), tmp_path / "server.db"])
