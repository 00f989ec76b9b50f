"""What a job's own MLflow calls log, from the real client to a real store."""

import json
import sys

import mlflow
import pytest
from mlflow import MlflowClient
from sklearn.datasets import load_iris

from benchmarks.harness import MlflowServer, free_port, journal, mlflow_runs
from flocktune.orchestrator import search_status
from flocktune.orchestrator.config.uris import sqlite_uri
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tracking.mirror import SearchMirror
from tests.tasks.driving import drive, job, project, runner_of, train

BY_HAND = """
import os
import mlflow, numpy

mlflow.set_experiment("my own")

def train(params, job):
    mlflow.log_param("x", params["x"])
    mlflow.log_params({"twice": 2 * params["x"], "fold": job.fold, "api_key": "plain", "y": "another"})
    mlflow.end_run()
    with mlflow.start_run(run_name="mine") as run:
        mlflow.set_tags({"team": f"speech {os.environ['SERVICE_TOKEN']}", "flocktune.kind": "spoilt"})
        for step in range(1, 4):
            mlflow.log_metrics({"loss": job.fold + 1 / step, "score": -5, "odd": float("nan")}, step=step)
            job.report({"score": params["x"] * step, "loss": 0})
        mlflow.log_dict({"x": params["x"], "fold": job.fold}, "notes/config.json")
        assert mlflow.get_run(run.info.run_id).data.metrics["score"] == -5
        assert len(mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")) == 3
        mlflow.log_input(mlflow.data.from_numpy(numpy.ones(2)), tags={"from": os.environ["SERVICE_TOKEN"]})
        with mlflow.start_run(run_name="inner", nested=True):
            mlflow.log_param("depth", 2)
    mlflow.start_run()  # and left open
    (job.directory / "model.txt").write_text(str(params["x"]))
    (job.directory / "linked.py").symlink_to(__file__)
    (job.directory / "settings.txt").write_text(os.environ["SERVICE_TOKEN"])
"""
AUTOLOG = """
import mlflow
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier

mlflow.sklearn.autolog(log_models=False)
X, y = load_iris(return_X_y=True)

def train(params):
    with mlflow.start_run():
        model = RidgeClassifier(alpha=params["x"]).fit(X, y)
        logged = mlflow.sklearn.log_model(model, name="model", pip_requirements=[], registered_model_name="best")
    return (mlflow.sklearn.load_model(logged.model_uri).predict(X) == y).mean()
"""
SPACE = {"x": {"uniform": [0, 1]}, "y": "fixed"}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "zq81hd72kw93ms")


def mirrored(runs, final=True):
    uri = sqlite_uri(runs / "mlflow.db")
    assert SearchMirror(uri, RunFolder(runs / "run")).sync(final) is None
    children = [each for each in mlflow_runs(uri, "own") if "flocktune.evaluation" in each.data.tags]
    return MlflowClient(uri), {int(each.data.tags["flocktune.evaluation"]): each for each in children}


def history(client, run, key):
    return sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, key))


@pytest.fixture
def code(runs):
    (folder := runs / "code").mkdir()
    return folder


def test_calls_land_in_the_evaluation_s_run_once_and_take_no_key_of_the_search(runs, code):
    drive(project(code, BY_HAND, SPACE, max_evaluations=3, finalists=1), runs / "run")
    mirrored(runs)
    client, children = mirrored(runs)  # as on a resume
    assert (len(children), {each.info.status for each in children.values()}) == (3, {"FINISHED"})
    assert [each.name for each in client.search_experiments()] == ["own", "Default"]
    assert {each.name for each in code.iterdir()} <= {"train.py", "__pycache__"}
    for run in children.values():
        x, data = float(run.data.params["x"]), run.data
        expected = {"twice": str(2 * x), "fold": "0", "api_key": "***", "y": "fixed", "logged/y": "another"}
        assert data.params == expected | {"x": data.params["x"], "inner/depth": "2"}
        assert (data.tags["team"], data.tags["flocktune.kind"]) == ("speech ***", "evaluation")
        assert (data.metrics["score"], data.metrics["logged/score"]) == (3 * x, -5)
        assert history(client, run, "loss") == [(1, 1), (2, 1 / 2), (3, 1 / 3)]
        assert history(client, run, "curve/score") == [(1, x), (2, 2 * x), (3, 3 * x)]
        assert mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/notes/config.json") == {"x": x, "fold": 0}
    winner = children[(best := search_status(runs / "run")["best"])["evaluation"]]
    assert mlflow.artifacts.load_text(f"{winner.info.artifact_uri}/winner/model.txt") == str(best["params"]["x"])
    assert [each.path for each in client.list_artifacts(winner.info.run_id, "winner")] == ["winner/model.txt"]
    assert winner.data.tags["flocktune.withheld"] == "winner/settings.txt"
    assert not list((runs / "run/logged").rglob("config.json"))
    assert not [
        each for each in (runs / "mlflow.db", *runs.glob("run/logged/*/*.json")) if b"zq81" in each.read_bytes()
    ]


def test_folds_are_kept_apart(runs, code):
    drive(project(code, BY_HAND, SPACE, max_evaluations=1, folds=2), runs / "run")
    client, [run] = (found := mirrored(runs))[0], found[1].values()
    assert (run.data.params["fold_0/fold"], run.data.params["fold_1/fold"]) == ("0", "1")
    assert history(client, run, "fold_1/loss")[0] == (1, 2)
    assert len(history(client, run, "curve/fold_1/score")) == 3
    assert mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/fold_1/notes/config.json")["fold"] == 1


def test_autolog_and_a_logged_model(runs, code):
    drive(project(code, AUTOLOG, max_evaluations=2, finalists=1), runs / "run")
    client, children = mirrored(runs)
    assert len(children) == 2
    for run in children.values():
        assert float(run.data.params["alpha"]) == float(run.data.params["x"])
        assert run.data.metrics["training_accuracy_score"] == run.data.metrics["score"]
        assert client.get_run(run.info.run_id).inputs.dataset_inputs
        assert (run.data.tags["not_registered"], client.search_registered_models()) == ("best", [])
    model = mlflow.sklearn.load_model(f"{run.info.artifact_uri}/model")
    assert model.score(*load_iris(return_X_y=True)) == run.data.metrics["score"]


def test_a_job_in_flight_is_drawn_live_and_its_run_is_not_left_open(runs, code):
    drive(project(code, BY_HAND, SPACE, max_evaluations=1), run := runs / "run")
    [segment] = (run / "journal").iterdir()
    whole, third = segment.read_bytes().splitlines(keepends=True), journal(run, "step")[2]["n"]
    segment.write_bytes(b"".join(whole[:third]))
    client, children = mirrored(runs, final=False)
    assert (children[0].info.status, len(history(client, children[0], "curve/score"))) == ("RUNNING", 2)
    drive(project(code, BY_HAND, SPACE, max_evaluations=1), run, most_jobs=0)
    assert mirrored(runs)[1][0].info.status == "KILLED"


def test_code_that_names_the_search_s_server_works_while_that_is_down(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("HTTP_PROXY", uri)
    code = f"""
        import mlflow
        mlflow.set_tracking_uri("{uri}/")
        mlflow.set_experiment("mine")

        def train(params):
            mlflow.log_metric("loss", 1)
            return 1
    """
    assert train(runner_of(tmp_path, code), [job()])[0].metrics == {"score": 1}
    [batch] = (tmp_path / "run/logged/search-0-0").iterdir()
    assert json.loads(batch.read_text())["metrics"][0][:2] == ["loss", 1]


def test_a_command_logs_too_and_reads_other_runs_from_the_server(tmp_path, monkeypatch):
    (server := MlflowServer(tmp_path)).start()
    try:
        client = MlflowClient(server.uri)
        client.log_text(earlier := client.create_run("0").info.run_id, "0.75", "base.txt")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
        code = f"""
            import mlflow
            mlflow.log_param("mine", 1)
            print('{{"score": %s}}' % mlflow.artifacts.load_text("runs:/{earlier}/base.txt"))
        """
        [outcome] = train(runner_of(tmp_path, code, command=[sys.executable, "train.py"]), [job()])
        assert getattr(outcome, "metrics", outcome) == {"score": 0.75}
        assert len(client.search_runs(["0"])) == 1
    finally:
        server.stop()
    [batch] = (tmp_path / "run/logged/search-0-0").iterdir()
    assert json.loads(batch.read_text())["params"] == {"mine": "1"}
