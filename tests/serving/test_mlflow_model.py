"""The winner of a real search as an MLflow model: in real stores, in a fresh process, and served."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import requests
from mlflow import MlflowClient
from mlflow.models import Model
from safetensors.numpy import load_file
from sklearn.metrics import accuracy_score, f1_score, log_loss

from benchmarks.harness import (
    MlflowServer,
    answers,
    descendants,
    free_port,
    kill,
    launch,
    summary_of,
    wait_until,
    write_config,
)
from flocktune.orchestrator.serving.model_folder import write_model_folder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tracking.logged_model import log_winner
from flocktune.trainer.model_description import read_description
from flocktune.trainer.saved_model import SavedModel
from flocktune.trainer.user_code.resolver import Resolver
from tests.corpora.helpers import touch
from tests.serving.runs import finished_run

RELEASED = Path(__file__).parents[1] / "fixtures/run-format-1"
FRESH = """
import importlib.util, sys
import mlflow.pyfunc, pandas
assert importlib.util.find_spec("flocktune") is None
rows = pandas.read_parquet(sys.argv[1])
for uri, out in zip(sys.argv[2::2], sys.argv[3::2]):
    mlflow.pyfunc.load_model(uri).predict(rows).to_parquet(out)
"""
OWN_MODEL = """
import torch, yaml
from parts.head import head

class Mine(torch.nn.Module):
    def __init__(self, settings, shapes, classes):
        super().__init__()
        self.head = head(sum(shape.features for shape in shapes), classes)

    def forward(self, inputs):
        return self.head(torch.cat([frames.mean() for frames in inputs.values()], dim=1))
"""


@pytest.fixture(scope="module")
def search(tmp_path_factory, table):
    project = tmp_path_factory.mktemp("project")
    config = write_config(
        project,
        data={"table": str(table)},
        model={"width": 16},
        training={"max_epochs": 6, "learning_rate": 0.01},
        search={"max_evaluations": 2, "folds": 2, "finalists": 1},
        cluster={"workers": 1},
    )
    summary = summary_of("search", config, "--run-dir", project / "runs/first")
    folder, store, run_id = RunFolder(project / "runs/first"), *map(summary["mlflow"].get, ("tracking_uri", "run_id"))
    client, state, uri = MlflowClient(store), folder.read()[0], summary["mlflow"]["model_uri"]
    tested = load_file(folder.winner / "test_probabilities.safetensors")
    rows = pq.read_table(table).take(tested["rows"])
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def own_model(tmp_path_factory, table):
    """Packed for MLflow, after which the project is deleted."""
    project, packed = tmp_path_factory.mktemp("own"), tmp_path_factory.mktemp("packed")
    touch(project, "mine.py", text=OWN_MODEL)
    touch(project, "parts/head.py", text="from .layer import Linear as head")
    touch(project, "parts/layer.py", text="from torch.nn import Linear")
    touch(project, "keys.py", ".env", text="KEY = 'not for MLflow'")
    winner = finished_run(project, table, {"name": "mine.py:Mine"}) / "winner"
    write_model_folder(packed, Model(), read_description(winner), (winner / "model.safetensors").read_bytes())
    probabilities = SavedModel.load(winner).predict(table)
    shutil.rmtree(project)
    return SimpleNamespace(folder=packed, probabilities=probabilities)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory, search, own_model):
    """Both models' answers on the test part, from a Python that has the libraries but no flocktune."""
    folder = tmp_path_factory.mktemp("fresh")
    (libraries := folder / "libraries").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "flocktune" not in path.name:
            (libraries / path.name).symlink_to(path)
    pq.write_table(search.rows, folder / "rows")
    environment = os.environ | {"PYTHONPATH": str(libraries), "MLFLOW_TRACKING_URI": search.store}
    command = [sys.executable, "-S", "-c", FRESH, "rows", search.uri, "winner", own_model.folder, "own"]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return {name: pd.read_parquet(folder / name) for name in ("winner", "own")}


def test_a_fresh_process_without_flocktune_reproduces_the_reported_test_scores(search, fresh):
    labels, answer, reported = search.rows["label"].to_pylist(), fresh["winner"], search.summary["test"]
    assert search.rows["audio"].null_count and reported["accuracy"] > 0.3
    assert accuracy_score(labels, answer["class"]) == pytest.approx(reported["accuracy"])
    assert f1_score(labels, answer["class"], average="macro") == pytest.approx(reported["macro_f1"])
    assert log_loss(labels, answer.drop(columns="class")) == pytest.approx(reported["loss"], abs=1e-5)


def test_an_own_model_brings_the_files_and_libraries_that_it_imports_and_no_others(search, own_model, fresh):
    expected = own_model.probabilities[search.tested["rows"]]
    np.testing.assert_allclose(fresh["own"].drop(columns="class"), expected, atol=1e-6)
    code = own_model.folder / "data/own_code"
    files = [str(path.relative_to(code)) for path in code.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert sorted(files) == ["mine.py", "parts/head.py", "parts/layer.py"]
    assert f"PyYAML=={version('PyYAML')}" in (own_model.folder / "requirements.txt").read_text().split()


def test_a_model_in_a_package_brings_that_packages_files(tmp_path, monkeypatch):
    touch(tmp_path, "lab/__init__.py", "lab/unused.py", "lab/nets/__init__.py", "lab/sizes.py")
    touch(tmp_path, "lab/nets/big.py", text="import os, numpy.linalg\nfrom .. import sizes\nraise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    code = Resolver().whole_code("lab.nets.big:Big")
    assert sorted(code.files) == ["lab/__init__.py", "lab/nets/__init__.py", "lab/nets/big.py", "lab/sizes.py"]
    assert (code.name, code.libraries) == ("lab.nets.big:Big", {"numpy"})


def test_it_holds_no_pickle_and_pins_libraries_but_never_flocktune(search):
    logged = search.client.get_logged_model(search.uri.removeprefix("models:/"))
    folder = Path(logged.artifact_location.removeprefix("file://"))
    files = {path.name for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}
    environment, code = {"conda.yaml", "python_env.yaml", "requirements.txt"}, {"flocktune_loader.py", "flocktune.zip"}
    assert files == {"MLmodel", "model.json", "model.safetensors", *environment, *code}
    assert {Path(name).suffix for name in zipfile.ZipFile(folder / "code/flocktune.zip").namelist()} == {"", ".py"}
    pins = dict(line.split("==") for line in (folder / "requirements.txt").read_text().split())
    assert pins["torch"] == version("torch").partition("+")[0]
    assert not any("flocktune" in (folder / name).read_text() for name in environment)
    depths = {each.name: str(each.type).count("Array") for each in Model.load(folder).signature.inputs}
    assert depths == {"visual": 1, "audio": 2, "text": 2}


def test_each_winner_is_logged_once_even_after_a_cut(search, monkeypatch):
    client = search.client
    experiment = client.create_experiment("again", (search.project / "again").as_uri())
    run_id = client.create_run(experiment).info.run_id
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(client, "finalize_logged_model", lambda *_: 1 / 0)
        log_winner(client, run_id, search.folder, search.state)
    first, again = (log_winner(client, run_id, search.folder, search.state) for _ in range(2))
    other = log_winner(client, run_id, released := RunFolder(RELEASED), released.read()[0])
    models = {model.model_uri: model for model in client.search_logged_models([experiment])}
    assert first == again
    assert {uri: model.status for uri, model in models.items()} == {first: "READY", other: "READY"}
    assert len(client.get_run(run_id).outputs.model_outputs) == 2
    scores = [metric.value for metric in models[first].metrics if metric.key == "test_accuracy"]
    assert scores == [search.summary["test"]["accuracy"]]


def test_the_searchs_run_has_one_model_and_one_point_for_each_test_score(search):
    assert log_winner(search.client, search.run_id, search.folder, search.state) == search.uri
    assert len(search.client.get_run(search.run_id).outputs.model_outputs) == 1
    assert len(search.client.get_metric_history(search.run_id, "test_accuracy")) == 1


def test_logging_loads_no_torch():
    check = "import sys, flocktune.orchestrator.tracking.logged_model; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.fixture
def server(tmp_path, search):
    server = MlflowServer(tmp_path)
    shutil.copy(search.store.removeprefix("sqlite:///"), tmp_path / "server.db")  # spares the migrations
    server.start()
    yield server
    server.stop()


def test_logged_through_a_server_it_is_registered_and_served(search, server):
    client = MlflowClient(server.uri.replace("://", "://ada:opensesame@"), server.uri)
    run_id = client.create_run(client.create_experiment("served")).info.run_id
    uri = log_winner(client, run_id, search.folder, search.state)
    assert not any(b"opensesame" in path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    client.create_registered_model("emotions")
    assert client.create_model_version("emotions", uri, run_id, model_id=uri.removeprefix("models:/")).status == "READY"

    port, scripts = free_port(), Path(sys.executable).parent
    environment = os.environ | {"MLFLOW_TRACKING_URI": server.uri, "PATH": f"{scripts}:{os.environ['PATH']}"}
    options = ["--model-uri=models:/emotions/1", "--env-manager=local", "--host=127.0.0.1", f"--port={port}"]
    with launch(scripts / "mlflow", "models", "serve", *options, env=environment, stdout=subprocess.DEVNULL) as serving:

        def post(records):
            return requests.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records})

        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/ping"))
            rows = search.rows.select(["visual", "audio", "text"]).to_pylist()
            whole, narrow = post(rows), post([rows[0] | {"visual": [0.5]}])
            misspelt = post([{name.replace("text", "txt"): cell for name, cell in rows[0].items()}])
        finally:
            kill([*descendants(serving), serving])
    found = pd.DataFrame(json.loads(whole.text)["predictions"]).drop(columns="class")
    np.testing.assert_allclose(found, search.tested["probabilities"], atol=1e-6)
    assert (narrow.status_code, "trained on vectors of 6 values" in narrow.text) == (400, True)
    assert (misspelt.status_code, "the input has no 'text'" in misspelt.text) == (400, True)
