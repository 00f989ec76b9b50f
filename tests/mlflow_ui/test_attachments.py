"""The report, the winner, the dataset and the description on a search's run."""

import json
from pathlib import Path

import mlflow.data
import pytest

from benchmarks.harness import free_port, journal
from flocktune.orchestrator.analysis.summary import search_status
from flocktune.orchestrator.analysis.verdict import verdict
from flocktune.orchestrator.report import page
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.tracking.location import default_uri
from flocktune.orchestrator.tracking.mirror import SearchMirror
from flocktune.orchestrator.tracking.ui import opening_links
from tests.mlflow_ui.stores import builtin_search, close, project, runs_of

DESCRIPTION = "mlflow.note.content"


@pytest.fixture
def folder(runs):
    return builtin_search(runs / "first")


def attached_report(client, parent, destination):
    return Path(client.download_artifacts(parent.info.run_id, "report.html", str(destination))).read_text()


def test_everything_is_attached_once_and_again_to_a_rebuilt_run(folder, renderings, tmp_path):
    for _ in range(2):
        assert project(folder) is None
    client, parent, _ = runs_of(folder)
    assert renderings == [attached_report(client, parent, tmp_path)] == [(folder.path / "report.html").read_text()]
    [model] = client.search_logged_models([parent.info.experiment_id])
    assert model.model_uri == parent.data.tags["flocktune.model_uri"]
    assert model.model_uri == search_status(folder.path)["mlflow"]["model_uri"]
    assert parent.data.tags[DESCRIPTION].startswith(f"{verdict(folder, folder.read()[0])} The data is synthetic.\n\n")

    [linked], [prepared] = parent.inputs.dataset_inputs, journal(folder.path, "prepared")
    assert (linked.dataset.name, linked.dataset.digest) == ("synthetic.parquet", prepared["dataset"]["fingerprint"])
    assert mlflow.data.get_source(linked.dataset).uri == prepared["dataset"]["table"]
    assert json.loads(linked.dataset.profile).keys() == {"num_rows", "classes", "synthetic"}

    client.delete_run(parent.info.run_id)
    project(folder)
    _, rebuilt, _ = runs_of(folder)
    assert attached_report(client, rebuilt, tmp_path) == "page 1"
    assert rebuilt.data.tags["flocktune.model_uri"] != model.model_uri


def test_an_extension_replaces_the_report_and_keeps_what_users_wrote(folder, renderings, tmp_path):
    project(folder)
    client, parent, _ = runs_of(folder)
    result, links = parent.data.tags[DESCRIPTION].split("\n\n")
    client.set_tag(parent.info.run_id, DESCRIPTION, f"Above\n\n{result}\n\n{links}\n\nBelow")
    view = "mlflow.sharedViewState.flocktune-searches"
    client.set_experiment_tag(parent.info.experiment_id, view, "theirs")

    recorder = Recorder(folder, folder.read()[0])
    mirror = SearchMirror(default_uri(folder), folder)

    def record(*records):
        for each in records:
            recorder.append({key: value for key, value in each.items() if key not in ("n", "time")})
        recorder.commit()
        assert mirror.sync(final=False) is None
        return client.get_run(parent.info.run_id).data.tags[DESCRIPTION].split("\n\n")

    running = record(journal(folder.path, "driver")[0])
    assert (running[0], running[2:]) == ("The search has not ended. The data is synthetic.", ["Above", "Below"])
    assert search_status(folder.path)["mlflow"]["model_uri"] is None
    finishing = [{"kind": "finalists", "evaluations": [0]}, *journal(folder.path, "winner", "ending")]
    assert record(*finishing) == [result, links, "Above", "Below"]
    recorder.close()
    assert attached_report(client, parent, tmp_path) == "page 1"
    assert runs_of(folder)[2][7].data.tags["flocktune.finalist"] == "former"
    assert len(client.search_logged_models([parent.info.experiment_id])) == 1
    assert client.get_experiment(parent.info.experiment_id).tags[view] == "theirs"


def test_the_report_is_written_while_mlflow_is_down(folder, renderings, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert "refused" in close(folder, f"http://127.0.0.1:{free_port()}")["error"]
    assert renderings == [(folder.path / "report.html").read_text()]


def test_a_report_that_fails_holds_up_nothing_else(folder, monkeypatch):
    monkeypatch.setattr(page, "render_report", lambda *_: 1 / 0)
    project(folder)
    folder.tracking_status.write_text(json.dumps({"tracking_uri": default_uri(folder)}))
    status = close(folder, default_uri(folder))
    assert status["error"] == "the report could not be added: ZeroDivisionError: division by zero"
    assert not status["up_to_date"]
    assert runs_of(folder)[1].data.tags["flocktune.model_uri"] == status["model_uri"]


def test_links_lead_only_to_what_the_store_has(folder, runs, renderings):
    uri = default_uri(folder)
    [_, before] = opening_links("http://host/", uri, folder.path)
    assert "viewStateShareKey" not in before
    project(folder)
    elsewhere = builtin_search(runs / "elsewhere").tracking_status
    elsewhere.write_text(json.dumps(json.loads(elsewhere.read_text()) | {"default_store": False}))
    [own, searches] = opening_links("http://host/", uri, folder.path)
    assert own.startswith(f"Open first: http://host/#/experiments/1/runs/{runs_of(folder)[1].info.run_id}?")
    assert opening_links("http://ann:hunter2@host", uri, runs) == [searches]
    assert "viewStateShareKey" in searches
