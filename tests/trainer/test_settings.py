import math
from functools import partial

import pytest

from flocktune.trainer.settings import DataSettings, ModelSettings, TrainingSettings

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
