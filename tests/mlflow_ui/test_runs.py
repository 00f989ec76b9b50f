"""What the runs hold, in a real store."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from statistics import fmean

import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.store.db.utils import _get_latest_schema_revision

from benchmarks.harness import journal
from benchmarks.mlflow_ui import synthetic_search
from flocktune.orchestrator.analysis.series import is_kept
from flocktune.orchestrator.config.uris import sqlite_uri
from flocktune.orchestrator.tracking import sqlite_writer
from flocktune.orchestrator.tracking.location import default_uri
from flocktune.orchestrator.tracking.mirror import SearchMirror
from flocktune.trainer.errors import SearchError
from tests.mlflow_ui.stores import builtin_search, history, project, runs_of
from tests.report.searches import OBJECTIVE, run


def mirror_live(folder, uri, every):
    """As while the search ran, so that runs are written again as their folds and roles arrive."""
    mirror = SearchMirror(uri, folder)
    for record in journal(folder.path):
        mirror.apply(record)
        if record["n"] % every == 0 and record["kind"] != "driver":
            mirror.write_runs(final=False)
    mirror.write_runs(final=True)


def rows_of(store):
    """Those of every table, with each run's random id replaced by its name."""
    with closing(sqlite3.connect(store)) as connection:
        names = dict(connection.execute("SELECT run_uuid, name FROM runs"))
        # The revision is a checksum of, among other things, the parent's id.
        varying = ('INSERT INTO "experiments"', "INSERT INTO \"tags\" VALUES('flocktune.revision'")
        text = "\n".join(line for line in connection.iterdump() if not line.startswith(varying))
    for id, name in names.items():
        text = text.replace(id, name)
    return sorted(text.replace(store.parent.as_uri(), "").splitlines())


def test_the_installed_mlflows_schema_is_one_that_the_sqlite_writer_was_tested_on():
    """If this fails, add the revision, and keep it if the next test passes."""
    assert _get_latest_schema_revision() in sqlite_writer.TESTED_REVISIONS


def test_writing_sqlite_directly_leaves_the_rows_that_mlflows_client_would(runs, monkeypatch):
    folder, direct, by_client = builtin_search(runs / "first"), runs / "mlflow.db", runs / "by-client.db"
    shutil.copy(direct, by_client)
    assert sqlite_writer.has_tested_schema(direct)
    with closing(sqlite3.connect(shutil.copy(direct, runs / "later.db"))) as later, later:
        later.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    assert not sqlite_writer.has_tested_schema(runs / "later.db")

    mirror_live(folder, sqlite_uri(direct), every=2)
    monkeypatch.setattr(sqlite_writer, "TESTED_REVISIONS", ())
    mirror_live(folder, sqlite_uri(by_client), every=2)
    assert rows_of(direct) == rows_of(by_client)
    assert sum('"runs"' in row for row in rows_of(direct) if row.startswith("INSERT")) == 13


def test_a_leaders_conditional_parameter_goes_with_it_and_history_gets_its_runs(runs):
    (sheet := runs / "earlier.csv").write_text("kind,size,score\na,2,0.5\n")
    space = {"kind": {"choice": ["a", "b"]}, "size": {"integer": [1, 2], "when": {"kind": "a"}}}
    search = {"folds": 1, "max_evaluations": 1, "points": [{"kind": "a", "size": 1}], "history": str(sheet)}
    for evaluations, size in ((1, "2"), (2, None)):
        values = {"objective": OBJECTIVE, "space": space, "search": search | {"max_evaluations": evaluations}}
        project(folder := run(runs / "first", values, lambda params, fold: float(params["kind"] == "b"))[0])
        _, parent, children = runs_of(folder)
        assert parent.data.tags.get("best.size") == size
    assert [children[each].data.tags.get("flocktune.from_history") for each in range(3)] == [None, "true", None]


def test_a_run_deleted_during_the_search_is_made_again(runs):
    folder = builtin_search(runs / "first")
    project(folder)
    client, _, children = runs_of(folder)
    mirror = SearchMirror(default_uri(folder), folder)
    mirror.sync(final=False)
    client.delete_run(children[7].info.run_id)
    mirror.apply({"kind": "finalists", "evaluations": [7, 0], "time": folder.read()[0].updated})
    with pytest.raises(SearchError, match="deleted"):
        mirror.sync(final=False)
    mirror.sync(final=True)
    assert runs_of(folder)[2][7].data.metrics == children[7].data.metrics


@pytest.mark.parametrize("mode", ["max", "min"])
def test_best_so_far_and_spread_follow_the_journal(runs, mode):
    folder = synthetic_search(runs / "own", 70, 3, objective={"mode": mode}, particles=5)
    mirror_live(folder, default_uri(folder), every=37)
    client, parent_id = MlflowClient(default_uri(folder)), json.loads(folder.tracking_status.read_text())["run_id"]
    moves, tells = [each["move"] for each in journal(folder.path, "move")], journal(folder.path, "tell")

    def best_after(folds):
        scores = [[each["score"] for each in tells[:folds] if each["evaluation"] == number] for number in range(70)]
        return {"max": max, "min": min}[mode](fmean(each) for each in scores if len(each) == 3)

    def spread_after(folds):
        told = sorted({each["evaluation"] for each in tells[:folds]})
        positions = list({moves[number]["particle"]: moves[number]["position"] for number in told}.values())
        centre = [fmean(column) for column in zip(*positions, strict=True)]
        return math.sqrt(fmean(math.dist(each, centre) ** 2 for each in positions))

    for key, reference in {"best_so_far": best_after, "swarm_spread": spread_after}.items():
        steps, values = zip(*history(client, client.get_run(parent_id), key), strict=True)
        assert values == pytest.approx(list(map(reference, steps)), abs=1e-6)
        assert (len(set(steps)), steps[-1]) == (len(steps), 210)
        assert 150 < len(steps) < 200


@pytest.mark.parametrize("directly", [True, False])
def test_a_failed_evaluation_that_is_tried_again_loses_its_error(runs, monkeypatch, directly):
    if not directly:
        monkeypatch.setattr(sqlite_writer, "TESTED_REVISIONS", ())
    folder = synthetic_search(runs / "own", 2, 1)
    records, applied = journal(folder.path), []
    mirror, client = SearchMirror(default_uri(folder), folder), MlflowClient(default_uri(folder))
    told, driver = journal(folder.path, "tell")[0], journal(folder.path, "driver")[0]

    def after(*records):
        for record in records:
            applied.append(record | {"time": told["time"] + len(applied)})
            mirror.apply(applied[-1])
        [run] = client.search_runs([mirror.write_runs(final=False).experiment_id], "tags.`flocktune.evaluation` = '0'")
        return run.info.status, run.data.tags.get("flocktune.error"), run.data.metrics.get("score")

    failure = {"kind": "fail", "evaluation": 0, "fold": 0, "error": "KeyError"}
    searched = [failure if each == told else each for each in records[:-3]]
    assert after(*searched) == ("FAILED", "KeyError", None)
    assert after(driver, {"kind": "reopen", "evaluations": [0]}) == ("RUNNING", None, None)
    assert after({"kind": "ending", "state": "interrupted"}) == ("KILLED", None, None)
    mirror = SearchMirror(default_uri(folder), folder)
    for record in applied:
        mirror.apply(record)
    assert after(driver) == ("RUNNING", None, None)
    assert after(told | {"score": 9.0, "metrics": {"score": 9.0}}) == ("FINISHED", None, 9.0)
    other = journal(folder.path, "tell")[1]["score"]
    assert history(client, client.get_run(mirror.write_runs(final=False).run_id()), "best_so_far") == [
        (2, other),
        (2, 9.0),
    ]


def test_a_long_curve_has_few_points():
    assert sum(map(is_kept, range(1, 1_000_000))) < 1000


def test_finalists_have_their_curves_and_small_numbers_sort(runs):
    folder = builtin_search(runs / "first")
    project(folder)
    client, parent, children = runs_of(folder)
    roles = {number: run.data.tags.get("flocktune.finalist") for number, run in children.items()}
    assert {number: role for number, role in roles.items() if role} == {0: "winner", 7: "finalist"}
    for record in journal(folder.path, "confirm", "test"):
        key = "held_out_loss/final" if record["fold"] is None else f"held_out_loss/fold_{record['fold']}"
        assert history(client, children[record["evaluation"]], key) == list(enumerate(record["curve"], 1))

    rates = [each["move"]["params"]["learning_rate"] for each in journal(folder.path, "move")]
    assert min(rates) < 1e-4 < max(rates)
    only = "tags.`flocktune.kind` = 'evaluation'"
    ordered = client.search_runs([parent.info.experiment_id], only, order_by=["params.learning_rate"])
    assert [float(run.data.params["learning_rate"]) for run in ordered] == sorted(rates)
    assert [10 ** run.data.metrics["log10/learning_rate"] for run in ordered] == pytest.approx(sorted(rates))


@pytest.mark.parametrize("directly", [True, False])
def test_a_store_of_the_released_version_is_brought_up_to_date(runs, monkeypatch, directly):
    """released-runs.jsonl is what version 0.1.0 wrote of this search."""
    folder = builtin_search(runs / "first")
    client, old = MlflowClient(default_uri(folder)), []
    experiment = client.create_experiment("fixture", (runs / "mlartifacts").as_uri())
    for stored in map(json.loads, Path(__file__).with_name("released-runs.jsonl").read_text().splitlines()):
        own = {"mlflow.parentRunId": old[0].info.run_id} if old else {"mlflow.note.content": "Ann's note"}
        id = client.create_run(experiment, stored["start"], stored["tags"] | own).info.run_id
        params = [Param(*each) for each in stored["params"].items()]
        client.log_batch(id, [Metric(*each) for each in stored["metrics"]], params)
        client.set_terminated(id, end_time=stored["end"])
        old.append(client.get_run(id))
    if not directly:
        monkeypatch.setattr(sqlite_writer, "TESTED_REVISIONS", ())

    assert project(folder) is None
    _, parent, children = runs_of(folder)
    for before, after in zip(old, [parent, *map(children.get, range(12))], strict=True):
        added = {"search.ensemble": "1"} if after is parent else {}
        assert (after.info.run_id, after.data.params) == (before.info.run_id, before.data.params | added)
        assert before.data.metrics.keys() < after.data.metrics.keys()
        assert "flocktune.kind" in after.data.tags
    assert len(history(client, children[0], "fold_score")) == 2
    assert len(history(client, parent, "test_accuracy")) == 1
    assert parent.data.tags["mlflow.note.content"].endswith(")\n\nAnn's note")
    assert [each.path for each in client.list_artifacts(parent.info.run_id)] == ["report.html"]
