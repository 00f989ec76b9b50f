"""Classification scores as scikit-learn defines them, without its start-up time or its cost per call."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    confusion: list[list[int]]  # rows are true classes, columns predicted


def score_probabilities(
    labels: NDArray[np.int64], probabilities: NDArray[np.floating], accuracy_weight: float
) -> Scores:
    """Precision, recall and macro F1 average over the classes that occur or are predicted; 0/0 counts as 0."""
    classes = probabilities.shape[1]
    confusion = np.bincount(labels * classes + probabilities.argmax(axis=1), minlength=classes**2).reshape(classes, -1)
    right, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    seen = actual + predicted > 0
    f1 = 2 * right / np.maximum(actual + predicted, 1)
    accuracy, macro_f1 = right.sum() / len(labels), f1[seen].mean()
    precision, recall = ((right / np.maximum(counts, 1))[seen].mean() for counts in (predicted, actual))
    metrics = {
        "score": accuracy_weight * accuracy + (1 - accuracy_weight) * macro_f1,  # J, Eq. 21
        "accuracy": accuracy,
        "precision": precision,
        "recall": recall,
        "macro_f1": macro_f1,
        "harmonic_macro_f1": 2 * precision * recall / (precision + recall or 1),  # the second paper's Eq. 4
        "micro_f1": accuracy,  # the same thing when each row has one class
        "weighted_f1": f1 @ actual / len(labels),
    }
    if actual.all():
        metrics["auc"] = np.mean([_auc(labels == index, probabilities[:, index]) for index in range(classes)])
    return Scores({name: float(value) for name, value in metrics.items()}, confusion.tolist())


def log_loss(labels: NDArray[np.int64], probabilities: NDArray[np.floating]) -> float:
    return -float(np.log(probabilities[np.arange(len(labels)), labels].clip(min=1e-15)).mean())


def _auc(positive: NDArray[np.bool_], scores: NDArray[np.floating]) -> float:
    """The share of (positive, negative) pairs in the right order; a tie counts half."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    twice_beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(twice_beaten.sum() / (2 * len(positives) * len(negatives)))
