import itertools

import numpy as np
import pytest
import torch

from flocktune.trainer import explain
from tests.trainer.helpers import dataset_from, make_job, saved, table_columns, train


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The face tells the class. The voice and the words are noise, and row 5 has no voice."""
    columns = table_columns(rows=240)
    classes = sorted(set(columns["label"]))
    columns["face"] = (np.array(columns["face"]) + 6 * np.eye(4)[[*map(classes.index, columns["label"])]]).tolist()
    columns["words"] = columns["voice"][::-1]
    columns["voice"][5] = None
    return dataset_from(tmp_path_factory.mktemp("table"), columns)


def model_of(dataset, folder, **settings):
    torch.set_num_threads(1)
    return saved(train(dataset, [make_job(fold=None, learning_rate=0.01, **settings)])["job"], folder)


@pytest.fixture(scope="module")
def model(dataset, tmp_path_factory):
    return model_of(dataset, tmp_path_factory.mktemp("model"))


def test_permutation_finds_the_modality_that_carries_the_signal(model, dataset):
    rows = dataset.split.test
    importance = explain.permutation_importance(model, dataset.path, dataset.labels[rows], rows)
    assert importance["face"].mean > 0.5
    assert importance["face"].deviation > 0
    assert abs(importance["voice"].mean) < 0.05


def test_noise_harms_in_proportion_and_follows_its_seed(model, dataset):
    def noised(name, level, seed=0):
        return explain.probabilities(model, dataset.path, noise={name: level}, seed=seed)

    accuracies = [np.mean(noised("face", level).argmax(axis=1) == dataset.labels) for level in (0, 1, 10)]
    assert accuracies[0] > accuracies[1] > accuracies[2]
    np.testing.assert_array_equal(noised("face", 0), model.predict(dataset.path))
    np.testing.assert_array_equal(noised("voice", 1), noised("voice", 1))
    assert not np.array_equal(noised("voice", 1), noised("voice", 1, seed=1))


def test_contributions_are_the_mean_gain_over_every_order(model, dataset):
    rows, names = np.array([5, 17, 2]), dataset.modalities
    found = explain.contributions(model, dataset.path, rows)
    expected = dict.fromkeys(names, 0)
    for order in itertools.permutations(names):
        steps = [explain.probabilities(model, dataset.path, rows, missing=order[count:]) for count in range(4)]
        for name, gain in zip(order, np.diff(steps, axis=0), strict=True):
            expected[name] += gain / 6
    for name in names:
        np.testing.assert_allclose(found.by_modality[name], expected[name], atol=1e-6)
    np.testing.assert_allclose(found.baseline + sum(found.by_modality.values()), found.probabilities, atol=1e-6)
    np.testing.assert_allclose(found.probabilities, model.predict(dataset.path)[rows], atol=1e-6)
    np.testing.assert_allclose(found.by_modality["voice"][0], 0, atol=1e-6)


def test_ecmafs_maps_are_eq_10_of_its_weights(model, dataset):
    table, weights = model.read(dataset.path), model.weights
    maps = {(one.asker, one.source): one.weights for one in explain.attention_maps(model, table, 2)}
    assert list(maps) == [("face", "voice"), ("face", "words"), ("voice", "words")]

    def heads(index, role):
        frames = torch.tensor(table[index].take(np.array([2])).values[1:])
        hidden = (frames - model.scaling.means[index]) * model.scaling.factors[index]
        for layer in (f"projection.{index}", f"attention.1.2.{role}"):
            hidden = hidden @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        return hidden.view(len(hidden), 2, 8).transpose(0, 1)

    expected = (heads(1, "query") @ heads(2, "key").mT / 8**0.5).softmax(2)
    np.testing.assert_allclose(maps["voice", "words"], expected, atol=1e-6)
    assert [(one.asker, one.source) for one in explain.attention_maps(model, table, 5)] == [("face", "words")]


def test_a_shared_stack_gives_a_map_for_each_modality(dataset, tmp_path):
    model = model_of(dataset, tmp_path, name="conformer", shared_depth=1, max_epochs=1, batch_size=200)
    maps = explain.attention_maps(model, dataset.path, 2)
    shared = {one.source: one.weights.shape for one in maps if one.layer == "streams.shared.0.attention"}
    assert shared == {"voice": (2, 3, 3), "words": (2, 2, 2)}
    assert len(maps) == 4
    for one in maps:
        np.testing.assert_allclose(one.weights.sum(axis=2), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *given: explain.probabilities(*given, missing=["smell"]), "no modality 'smell'"),
        (lambda *given: explain.probabilities(*given, noise={"face": -1}), "at least 0"),
        (lambda *given: explain.attention_maps(*given, 240), "from 0 to 239"),
        (lambda *given: explain.permutation_importance(*given, np.zeros(3, int)), "3 labels for 240 rows"),
        (lambda *given: explain.permutation_importance(*given, np.zeros(240, int), metric="f2"), "metric is 'f2'"),
    ],
)
def test_bad_arguments_are_named(call, message, model, dataset):
    with pytest.raises(ValueError, match=message):
        call(model, dataset.path)
