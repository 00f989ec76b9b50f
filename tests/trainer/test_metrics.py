import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from flocktune.trainer.metrics import score_probabilities


@pytest.mark.filterwarnings("ignore:A single label was found")
@settings(max_examples=60)
@given(rows=st.integers(1, 60), classes=st.integers(2, 6), weight=st.floats(0, 1), seed=st.integers(0, 1000))
def test_every_metric_is_scikit_learns(rows, classes, weight, seed):
    generator = np.random.default_rng(seed)
    labels = generator.integers(classes, size=rows)
    probabilities = generator.integers(1, 5, size=(rows, classes)).astype(float)  # few values, so there are ties
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)

    expected = {
        f"{mean}_f1": reference.f1_score(labels, predicted, average=mean) for mean in ("macro", "micro", "weighted")
    }
    expected["accuracy"] = reference.accuracy_score(labels, predicted)
    expected["precision"] = reference.precision_score(labels, predicted, average="macro", zero_division=0)
    expected["recall"] = reference.recall_score(labels, predicted, average="macro", zero_division=0)
    expected["harmonic_macro_f1"] = statistics.harmonic_mean([expected["precision"], expected["recall"]])
    expected["score"] = weight * expected["accuracy"] + (1 - weight) * expected["macro_f1"]
    if len(set(labels)) == classes:
        scores = probabilities[:, 1] if classes == 2 else probabilities
        expected["auc"] = reference.roc_auc_score(labels, scores, multi_class="ovr")

    found = score_probabilities(labels, probabilities, weight)
    assert found.metrics == pytest.approx(expected)
    assert found.confusion == reference.confusion_matrix(labels, predicted, labels=range(classes)).tolist()
