"""A logistic regression, its penalty tuned on the search's folds: what every winner is compared with."""

import time
import warnings
from collections.abc import Iterator
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from flocktune.trainer.batches.device_table import DeviceTable
from flocktune.trainer.batches.feed import Feed
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.table import Rows
from flocktune.trainer.jobs import HELD_OUT_FILE, Trained
from flocktune.trainer.metrics import log_loss, score_probabilities
from flocktune.trainer.models import linear
from flocktune.trainer.passes import in_batches_of_like_length
from flocktune.trainer.saved_model import SavedModel
from flocktune.trainer.settings import ModelSettings, TrainingSettings

PENALTIES = np.logspace(4, -2, 13)  # scikit-learn's alpha
_PATIENCE = 2  # weaker penalties take ever longer to fit, so the grid is left once this many in a row are no better
_MOST_ITERATIONS = 300

Matrix = NDArray[np.float32]


class _Regression:
    """On features standardized by its own rows. Each fit starts from the last."""

    def __init__(self, features: Matrix, labels: Rows, rows: Rows, classes: int) -> None:
        self._features, self._labels, self._rows = features, labels[rows], rows
        self._mean, deviation = features[rows].mean(axis=0), features[rows].std(axis=0)
        self._factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-3)
        self._estimator = LogisticRegression(max_iter=_MOST_ITERATIONS, warm_start=True)
        self.weight = np.zeros((classes, features.shape[1]), np.float32)
        self.bias = np.full(classes, -30, np.float32)  # a class that these rows lack is never predicted

    def fit(self, penalty: float) -> None:
        if len(seen := np.unique(self._labels)) == 1:
            self.bias[seen] = 0
            return
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            standardized = (self._features[self._rows] - self._mean) * self._factor
            fitted = self._estimator.set_params(alpha=penalty).fit(standardized, self._labels)
        weight = fitted.coef_ * self._factor
        bias = fitted.intercept_ - weight @ self._mean
        if len(seen) == 2:  # scikit-learn then gives the second class's logit alone
            weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
        self.weight[seen], self.bias[seen] = weight, bias

    def probabilities(self, rows: Rows) -> Matrix:
        return torch.from_numpy(self._features[rows] @ self.weight.T + self.bias).softmax(1).numpy()


def tune_baseline(key: str, dataset: Dataset, table: DeviceTable, accuracy_weight: float) -> Iterator[Trained | None]:
    """Yields None after each fit, and last the model of all the rows but the test part's, with its folds' score."""
    started, split, classes = time.perf_counter(), dataset.split, len(dataset.classes)
    model, training = (
        ModelSettings("linear", dropout=0),
        TrainingSettings(patience=None, accuracy_weight=accuracy_weight),
    )
    rows = split.fitted(None, stops_early=False)
    labels, scaling = dataset.labels[rows], table.fit_scaling(rows, training.clip)
    with torch.random.fork_rng([]):
        module = linear.Model(model, dataset.shapes, classes)
    features = in_batches_of_like_length(
        module.features, Feed(table, rows, labels, classes, [lambda: scaling]), rows, 0
    )
    held_out = [rows.searchsorted(each) for each in split.folds]
    folds = [_Regression(features, labels, np.delete(np.arange(len(rows)), each), classes) for each in held_out]
    best_score, best_penalty, best_probabilities, lowest_loss, worse = -1.0, 0.0, [], np.inf, 0
    for penalty in PENALTIES:
        probabilities = []
        for fold, own in zip(folds, held_out, strict=True):
            fold.fit(penalty)
            probabilities.append(fold.probabilities(own))
            yield None
        pairs = [(labels[own], each) for own, each in zip(held_out, probabilities, strict=True)]
        score = fmean(score_probabilities(*pair, accuracy_weight).metrics["score"] for pair in pairs)
        loss = fmean(log_loss(*pair) for pair in pairs)
        worse, lowest_loss = 0 if score > best_score or loss < lowest_loss else worse + 1, min(loss, lowest_loss)
        if score > best_score:
            best_score, best_penalty, best_probabilities = score, float(penalty), probabilities
        if worse == _PATIENCE:
            break
    (whole := _Regression(features, labels, np.arange(len(rows)), classes)).fit(best_penalty)
    weights = {"classifier.weight": torch.from_numpy(whole.weight), "classifier.bias": torch.from_numpy(whole.bias)}
    files = SavedModel(model, training, dataset.shapes, dataset.classes, weights, scaling).files()
    files[HELD_OUT_FILE] = save(
        {"probabilities": np.concatenate(best_probabilities), "labels": labels[np.concatenate(held_out)]}
    )
    yield Trained(key, {"score": best_score, "alpha": best_penalty}, [], time.perf_counter() - started, [], files)
