import math
from functools import partial

import pytest

from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.model_description import check_model
from flocktune.trainer.settings import (
    MODEL_NAMES,
    DataSettings,
    ModelSettings,
    TrainingSettings,
    model_preset,
    uses_weights,
)

OUT_OF_RANGE = {
    ModelSettings: {
        "name": ["gpt", "model.py", "two words:Model"],
        "depth": [0, 1.5],
        "shared_depth": [0],
        "attention": ["no"],
        "reconstruction_weight": [-1.0],
        "audio_encoder": ["cnn"],
        "width": [0, 10**6, 6.5],
        "heads": [0],
        "dropout": [-0.1, 1.0, math.nan],
        "weights": [{}, {"a": 0.0}, {"a": -1.0, "b": 2.0}, {"a": math.nan}],
    },
    TrainingSettings: {
        "learning_rate": [0.0, math.inf, math.nan],
        "weight_decay": [-1.0],
        "batch_size": [0],
        "max_epochs": [0],
        "patience": [0],
        "accuracy_weight": [1.5],
        "precision": ["half"],
        "optimizer": ["sgd"],
        "beta1": [1.0],
    },
    partial(DataSettings, "table.parquet"): {
        "modalities": [(), ("a", "a")],
        "parts": [(0.7, 0.2, 0.2), (0.8, 0.0, 0.2), (0.5, 0.5), (0.5, 0.5, math.nan)],
    },
}


@pytest.mark.parametrize(
    ("settings", "field", "value"),
    [(kind, field, value) for kind, fields in OUT_OF_RANGE.items() for field in fields for value in fields[field]],
)
def test_a_value_out_of_range_is_refused_by_name(settings, field, value):
    with pytest.raises(ValueError, match=f"^{field} is "):
        settings(**{field: value})


def test_fusion_weights_follow_the_modalities_and_sum_to_one():
    assert ModelSettings(weights={"b": 3.0, "a": 1.0}).fusion_weights(("a", "b")) == [0.25, 0.75]
    assert ModelSettings().fusion_weights(("a", "b")) == [0.5, 0.5]


def sequences(*names):
    return [ModalityShape(name, 4, True) for name in names]


@pytest.mark.parametrize("name", [*MODEL_NAMES, "mine.py:Model"])
def test_every_preset_is_valid_and_a_copy(name):
    preset = model_preset(name)
    check_model(ModelSettings(name, **preset["model"]), sequences("visual", "audio", "text"))
    TrainingSettings(**preset["training"])
    preset["training"]["batch_size"] = 0
    assert model_preset(name) != preset
    assert uses_weights(name) == (name in ("ecmaf", "mlp", "branchformer", "conformer"))


@pytest.mark.parametrize(
    ("settings", "modalities", "message"),
    [
        ({"name": "mult"}, ["audio"], "at least 2 modalities"),
        ({"name": "bert"}, ["face", "words"], "one of face, words: bert reads one modality, by default text"),
        ({"name": "cnn", "modality": "face"}, ["audio"], "modality is 'face'"),
        ({"audio_encoder": "cnn-bilstm"}, ["face", "voice"], "the audio encoder reads one modality"),
        ({"name": "tfn"}, "abcd", "use a smaller width, or lmf"),
        ({"name": "conformer", "attention": False}, ["audio"], "only ecmaf"),
        ({"name": "uavm", "learn_weights": True}, ["audio"], "no fusion weights"),
        ({"weights": {"face": 1.0}}, ["audio"], "one weight for each of audio"),
    ],
)
def test_what_a_model_cannot_take_is_refused(settings, modalities, message):
    with pytest.raises(ValueError, match=message):
        check_model(ModelSettings(**settings), sequences(*modalities))


def test_leaving_out_a_modality_takes_its_weight_and_its_encoder_along():
    settings = ModelSettings(weights={"audio": 0.5, "text": 0.5}, audio_encoder="cnn-bilstm")
    assert settings.without("audio") == ModelSettings(weights={"text": 0.5})
    assert settings.without("text") == ModelSettings(weights={"audio": 0.5}, audio_encoder="cnn-bilstm")
