"""The winner as an ensemble, and its baseline, in whole searches on a synthetic table."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import accuracy_score

from flocktune.orchestrator import evaluate_winner, explain_winner, predict, search_status
from flocktune.orchestrator.config.loading import validate_config, with_recipe_of
from flocktune.orchestrator.tasks import builtin_ensemble
from flocktune.trainer.cohort import results
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.synthetic import EMOTIONS, write_synthetic_table
from flocktune.trainer.errors import SearchError
from flocktune.trainer.saved_model import SavedModel
from flocktune.trainer.settings import DataSettings
from tests.report.searches import Page, run


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "table.parquet"
    write_synthetic_table(path, rows=720, features=(3, 3, 2), frames=(0, 3, 0), missing=0.05, signal=2)
    # Each class is two clusters, or the linear member would be all that is needed.
    rows = [row | {"label": EMOTIONS[EMOTIONS.index(row["label"]) % 3]} for row in pq.read_table(path).to_pylist()]
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def config(table, model="mlp", **search):
    sections = {"data": {"table": str(table)}, "model": {"name": model, "width": 16}, "training": {"max_epochs": 12}}
    return validate_config(
        {"name": "test", **sections, "search": {"max_evaluations": 8, "folds": 3, **search}}
    ).stored()


@pytest.fixture(scope="module")
def finished(table, tmp_path_factory):
    return run(tmp_path_factory.mktemp("runs") / "first", config(table))


def test_the_winner_is_the_weighted_mean_of_its_members(table, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin_ensemble, "select_weights", lambda *_: np.array([0.4, 0.3, 0.2, 0.1]))
    points = [{"model.name": "tfn"}, {"dropout": 0.3, "weights": {"visual": 0.2, "audio": 0.1, "text": 0.7}}]
    space = {"model.name": {"choice": ["mlp", "tfn"]}, "dropout": {"uniform": [0, 0.4]}}
    space["weights"] = {"simplex": ["visual", "audio", "text"]}
    folder, state = run(tmp_path / "run", config(table, max_evaluations=3, points=points) | {"space": space})
    ensemble = state.ensemble["ensemble"]
    assert (len(ensemble["settings"]), ensemble["linear_weight"]) == (3, 0.1)
    expected = ensemble["linear_weight"] * SavedModel.load(folder.model("baseline")).predict(table)
    for setting in ensemble["settings"]:
        models = [SavedModel.load(folder.model(setting["evaluation"], fold)) for fold in setting["folds"]]
        expected += setting["weight"] * np.mean([model.predict(table) for model in models], axis=0)
    np.testing.assert_allclose(predict(folder.path, table).probabilities, expected, atol=1e-5)


def test_every_output_has_the_test_scores_of_what_predict_serves(finished, table, tmp_path):
    path, dataset = finished[0].path, prepare_dataset(DataSettings(table), 3, 0)
    pq.write_table(pq.read_table(table).take(dataset.split.test), test := tmp_path / "test.parquet")
    accuracy = accuracy_score(dataset.labels[dataset.split.test], predict(path, test).probabilities.argmax(1))
    summary, page = search_status(path), Page(path)
    comparisons = summary["comparison"], summary["comparison"]["baseline"]
    assert [summary["test"]["accuracy"], *(each["metrics"]["accuracy"]["winner"] for each in comparisons)] == [
        accuracy
    ] * 3
    assert evaluate_winner(path, test)["rows"][0]["accuracy"] == pytest.approx(accuracy)
    assert ["Test accuracy", f"{accuracy:.3f}"] in [row[:2] for row in page.tables["Scores"]]
    assert page.tables["The winner's members"][-1][0] == "The logistic regression"
    gain = comparisons[1]["metrics"]["score"]
    assert gain["low"] < gain["difference"] == gain["winner"] - gain["baseline"] < gain["high"]
    assert explain_winner(path, test, rows=[0])["predictions"]


def test_folds_train_on_the_validation_rows_for_all_their_epochs(finished, table):
    folder, state = finished
    assert {each["metrics"]["best_epoch"] for each in state.confirmations[0].values()} == {12}
    split = prepare_dataset(DataSettings(table), 3, 0).split
    rows = np.setdiff1d(np.union1d(split.train, split.validation), split.folds[1])
    visual = [each for each in pq.read_table(table).take(rows)["visual"].to_pylist() if each]
    np.testing.assert_allclose(SavedModel.load(folder.model(0, 1)).scaling.means[0], np.mean(visual, axis=0), atol=1e-5)


@pytest.mark.parametrize("most", [1, 2])
def test_the_networks_are_limited(table, tmp_path, most):
    folder, state = run(tmp_path / "run", config(table, ensemble=most))
    members = SavedModel.load(folder.winner).members
    assert sum(member.model.name == "mlp" for member in members) == (most if most > 1 else 0)
    assert state.comparison["baseline"]


def test_models_too_large_for_an_ensemble_are_shipped_alone(table, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "MOST_BYTES", 1000)
    folder, state = run(tmp_path / "run", config(table, max_evaluations=2))
    assert (state.finished, state.ensemble, SavedModel.load(folder.winner).members) == (True, None, ())
    assert not list(folder.path.glob("models/*-fold-*/*"))


@pytest.mark.parametrize("stage", ["confirmations", "ensemble"])
def test_a_stop_in_the_finishing_step_changes_nothing(finished, table, tmp_path, stage):
    assert not run(tmp_path / "run", config(table), stop=lambda state: getattr(state, stage))[1].finished
    folder, state = run(tmp_path / "run", config(table))
    assert (state.ensemble["name"], state.test_looks) == (finished[1].ensemble["name"], 1)
    assert state.comparison == finished[1].comparison
    assert sum(record["kind"] == "ensemble" for record in folder.read()[1]) == 1


def test_an_extended_search_serves_its_last_ensemble_until_it_has_a_new_one(finished, table, tmp_path):
    copy, before = shutil.copytree(finished[0].path, tmp_path / "copy"), predict(finished[0].path, table).probabilities
    run(copy, config(table, max_evaluations=40), stop=lambda state: state.winner is None)
    np.testing.assert_array_equal(predict(copy, table).probabilities, before)
    _, state = run(copy, config(table, max_evaluations=40))
    stored = load_file(copy / "winner/test_probabilities.safetensors")
    np.testing.assert_allclose(predict(copy, table).probabilities[stored["rows"]], stored["probabilities"], atol=1e-6)
    assert state.test_looks == 2


def test_a_failed_baseline_costs_only_its_comparison(table, tmp_path):
    folder, state = run(tmp_path / "run", config(table, max_evaluations=2), fails=lambda job: "baseline" in job.key)
    assert (state.comparison["baseline"], state.ensemble["ensemble"]["linear_weight"]) == (None, 0)
    assert "Test J" in Page(folder.path).text


FRAGILE = """
import torch

class Fragile(torch.nn.Module):
    def __init__(self, settings, shapes, classes):
        super().__init__()
        self.layer = torch.nn.Linear(shapes[0].features, classes)

    def forward(self, inputs):
        values = inputs["visual"].mean()
        return self.layer(values) + 0 * (5.9 - values[:, :1]).sqrt()
"""


@pytest.mark.parametrize("most", [1, None])
def test_a_nan_on_a_test_row_changes_no_winner(table, tmp_path, most):
    Path(code := tmp_path / "fragile.py").write_text(FRAGILE)
    rows, winners = pq.read_table(table).to_pylist(), []
    row = next(row for row in prepare_dataset(DataSettings(table), 3, 0).split.test if rows[row]["visual"])
    for value in (0.0, 1000.0):
        rows[row]["visual"][0] = value
        pq.write_table(pa.Table.from_pylist(rows), own := tmp_path / f"{value}.parquet")
        folder, state = run(tmp_path / str(value), config(own, f"{code}:Fragile", max_evaluations=3, ensemble=most))
        winners.append((state.served, (folder.winner / "model.safetensors").read_bytes()))
    assert winners[0] == winners[1]
    assert "isn't finite for 1 test row" in Page(folder.path).text


def test_a_model_that_raised_on_the_test_part_is_mended_and_resumed(table, tmp_path):
    rows, code = pq.read_table(table).to_pylist(), tmp_path / "fragile.py"
    row = next(row for row in prepare_dataset(DataSettings(table), 3, 0).split.test if rows[row]["visual"])
    rows[row]["visual"][0] = 1000.0
    pq.write_table(pa.Table.from_pylist(rows), own := tmp_path / "own.parquet")
    values = config(own, f"{code}:Fragile", max_evaluations=2)
    code.write_text(FRAGILE.replace("        return self", "        assert values.max() < 5.9\n        return self"))
    with pytest.raises(SearchError, match="AssertionError"):
        run(tmp_path / "run", values)
    code.write_text(FRAGILE)
    assert run(tmp_path / "run", values)[1].ensemble


def test_an_ensemble_never_mixes_two_versions_of_a_users_model(table, tmp_path):
    (code := tmp_path / "fragile.py").write_text(FRAGILE)
    run(tmp_path / "run", config(table, f"{code}:Fragile", max_evaluations=1))
    code.write_text(FRAGILE.replace("self.layer", "self.renamed"))
    folder, state = run(tmp_path / "run", config(table, f"{code}:Fragile", max_evaluations=8))
    versions = {each: folds[0]["kept_code"] for each, folds in state.confirmations.items()}
    assert len(set(versions.values())) == 2
    assert {versions[each["evaluation"]] for each in state.ensemble["ensemble"]["settings"]} == {versions[state.winner]}
    assert np.isfinite(SavedModel.load(folder.winner).predict(table)).all()


@pytest.mark.parametrize(
    "given", [{"training": {"optimizer": "adam"}}, {"space": {"optimizer": {"choice": ["adam", "adamw"]}}}]
)
def test_adam_gets_no_weight_decay_by_default(given):
    assert validate_config({"name": "t", "data": {"table": "unread"}, **given}).training.weight_decay == 0


def test_the_default_space_has_the_regularizers_that_are_on(table, tmp_path):
    values = config(table, max_evaluations=1)
    values["training"] |= {"mixup": 0, "time_mask": 0.1}
    space = run(tmp_path / "run", values, stop=lambda state: True)[1].prepared["space"]
    assert space.keys() & {"mixup", "time_mask", "feature_mask", "input_noise"} == {"time_mask", "input_noise"}


def test_a_released_search_keeps_its_recipe_when_its_config_is_run_again(pytestconfig):
    header = json.loads((pytestconfig.rootpath / "tests/fixtures/release-0.2.0/search/run.json").read_text())
    begun = header["config"] | {"search": {"ensemble": 1}}
    config = validate_config(with_recipe_of(begun, {"name": "t", "data": {"table": "unread"}}))
    assert (config.training.patience, config.training.learning_rate, config.training.augments) == (10, 1e-4, False)
    assert config.search.ensemble == 1
