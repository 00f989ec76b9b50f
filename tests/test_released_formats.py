"""What release 0.2.0 stored opens whole. tests/fixtures/README.md says how each file was written."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import journal, summary_of
from flocktune.orchestrator import experiment_status, export_folds, predict, search_status, write_report
from flocktune.orchestrator.service import supervisor
from flocktune.orchestrator.service.experiment_driver import ExperimentDriver
from flocktune.orchestrator.service.search_driver import SearchDriver
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import keep_shipped
from flocktune.trainer.corpora import read_manifest
from flocktune.trainer.extraction import read_recipe
from flocktune.trainer.model_description import read_description

RELEASE = Path(__file__).parent / "fixtures/release-0.2.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
PROBABILITIES = pd.DataFrame(EXPECTED["probabilities"])
PLACES = {"run_dir", "model_dir", "report", "files"}


@pytest.fixture
def stored(runs):
    return shutil.copytree(RELEASE, runs / "stored")


def assert_holds(found, expected):
    """Later releases may say more."""
    if isinstance(expected, dict):
        for key in expected.keys() - PLACES:
            assert_holds(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


def moved(stored):
    return "--set", f"tracking.uri=sqlite:///{stored.parent}/mlflow.db"


@pytest.mark.parametrize("name", ["search", "interrupted"])
def test_a_run_folder_has_its_status_report_and_folds(stored, name):
    assert_holds(search_status(stored / name), EXPECTED[name])
    assert f"evaluation {EXPECTED[name]['best']['evaluation']}" in Path(write_report(stored / name)).read_text()
    trainings = EXPECTED[name]["folds_trained"] + EXPECTED[name]["finishing_trainings"]
    assert export_folds(stored / name, stored / "folds.csv") == trainings


def test_an_experiment_folder_has_its_table(stored):
    assert_holds(experiment_status(stored / "ablation"), EXPECTED["ablation"])


def test_a_manifest_and_a_recipe_open():
    clips, table = read_manifest(RELEASE / "manifest.csv"), pd.read_parquet(RELEASE / "features.parquet")
    assert [[clip.id, clip.speaker, clip.label] for clip in clips] == table[["id", "speaker", "label"]].values.tolist()
    assert set(read_recipe(RELEASE / "features.parquet").steps) == {"audio", "visual"}


def test_a_saved_model_predicts_what_it_did(stored):
    found = predict(stored / "search", stored / "features.parquet").probabilities
    np.testing.assert_allclose(found[: len(PROBABILITIES)], PROBABILITIES, atol=1e-6)


def test_an_mlflow_model_predicts_what_it_did(stored):
    import mlflow

    rows = pd.read_parquet(stored / "features.parquet")[["audio", "visual"]][: len(PROBABILITIES)]
    found = mlflow.pyfunc.load_model(str(stored / "mlflow-model")).predict(rows)
    np.testing.assert_allclose(found.filter(like="probability."), PROBABILITIES, atol=1e-6)


def test_a_searchers_snapshot_goes_on():
    from ray import tune

    from flocktune.orchestrator import SwarmSearch

    search = SwarmSearch({"x": tune.uniform(0, 1)}, "score", "max")
    search.restore(str(RELEASE / "searcher.json"))
    search.on_trial_complete("11", {"score": -1.0})
    assert search.suggest("12").keys() == {"x"}
    assert [len(each.scores) for each in search.study.history.evaluations] == [1] * 4 + [0] + [1] * 7 + [0]
    assert search.best_config["x"] == pytest.approx(0.3, abs=0.05)


def test_an_interrupted_search_finishes_and_repeats_no_scored_fold(stored):
    before = journal(stored / "interrupted", "tell")
    summary = summary_of("resume", stored / "interrupted", "--set", f"objective.directory={stored}", *moved(stored))
    told = journal(stored / "interrupted", "tell")
    assert (summary["state"], summary["evaluations"], summary["best"]["params"]["depth"]) == ("finished", 40, 2)
    assert told[: len(before)] == before
    assert len({(each["evaluation"], each["fold"]) for each in told}) == len(told)


@pytest.mark.parametrize(("name", "budget", "evaluations"), [("search", 12, 12), ("ablation", 4, 8)])
def test_a_finished_search_or_experiment_is_extended(stored, name, budget, evaluations):
    changes = "--set", f"data.table={stored}/features.parquet", "--set", f"search.max_evaluations={budget}"
    summary = summary_of("resume", stored / name, *changes, *moved(stored))
    assert (summary["state"], summary["evaluations"]) == ("finished", evaluations)
    assert summary["mlflow"]["up_to_date"]
    for path in (stored / name).rglob("winner/model.json"):
        described = read_description(path.parent)
        assert (described.members, described.training.stops_early, described.training.augments) == ((), True, False)


def test_a_row_with_work_left_in_a_finished_experiment_reads_the_submitted_table(stored, monkeypatch):
    monkeypatch.setattr(supervisor, "MirrorProcess", Mock())
    monkeypatch.setattr(SearchDriver, "work", Mock())
    experiment, row = stored / "ablation", stored / "ablation/rows/full-0"
    keep_shipped(RunFolder(experiment), {Path("/srv/example/features.parquet"): stored / "features.parquet"})
    store = {"tracking.uri": f"sqlite:///{stored.parent}/mlflow.db"}
    supervisor.Supervisor(SearchDriver.resume(row, {"search.max_evaluations": 9, **store})).run(Mock())
    supervisor.Supervisor(ExperimentDriver.resume(experiment, store)).run(Mock())
    assert [each["works"] for each in journal(row, "driver")[-2:]] == [True, True]
