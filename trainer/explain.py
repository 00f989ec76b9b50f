"""What a trained model draws on: each modality's part in its scores and in single predictions, and its attention.

`table` is a Parquet file, or what `SavedModel.read` made of one. `rows` are row numbers in it; None means all.
"""

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from flocktune.trainer.batches.device_table import DeviceTable
from flocktune.trainer.batches.frames import batches_of_frames
from flocktune.trainer.data.table import FeatureTable, Modality, Rows
from flocktune.trainer.metrics import score_probabilities
from flocktune.trainer.models.multihead import watching_attention
from flocktune.trainer.saved_model import SavedModel

Table = Path | str | FeatureTable
Probabilities = NDArray[np.float32]  # [rows, classes]

MOST_SHAPLEY_MODALITIES = 10


@dataclass(frozen=True)
class Importance:
    """How far a metric falls when a modality is shuffled among the rows, over several shuffles."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Contributions:
    """The baseline and the modalities' shares add up to the probabilities."""

    probabilities: Probabilities
    baseline: Probabilities  # with every modality missing
    by_modality: dict[str, Probabilities]


@dataclass(frozen=True)
class AttentionMap:
    layer: str
    asker: str
    source: str
    weights: NDArray[np.float32]  # [heads, the asker's frames, the source's frames]; each query's sum to 1


def probabilities(
    model: SavedModel,
    table: Table,
    rows: Rows | None = None,
    *,
    missing: Collection[str] = (),
    noise: Mapping[str, float] | None = None,
    seed: int = 0,
) -> Probabilities:
    """With the `missing` modalities taken away, and Gaussian noise added to those that `noise` names.

    Noise is in deviations of each feature on the training rows, so 1 is as much noise as signal.
    """
    noise, names = noise or {}, [shape.name for shape in model.shapes]
    if unknown := sorted({*missing, *noise} - set(names)):
        raise ValueError(f"the model has no modality {unknown[0]!r}; it has {', '.join(names)}")
    if not all(0 <= level < math.inf for level in noise.values()):
        raise ValueError(f"noise is {dict(noise)}; each level must be finite and at least 0")
    source, changed = np.random.default_rng(seed), []
    for name, modality, factors in zip(names, _chosen(model, table, rows), model.scaling.factors, strict=True):
        if name in missing:
            modality = Modality.absent(modality.shape, len(modality.lengths()))
        elif name in noise:
            scale = torch.where(factors > 0, noise[name] / factors, 0).cpu().numpy()
            values = modality.values + scale * source.standard_normal(modality.values.shape, np.float32)
            modality = dataclasses.replace(modality, values=values)
        changed.append(modality)
    return model.probabilities(tuple(changed))


def permutation_importance(
    model: SavedModel,
    table: Table,
    labels: Rows,
    rows: Rows | None = None,
    *,
    metric: str = "accuracy",
    repeats: int = 5,
    seed: int = 0,
) -> dict[str, Importance]:
    """`labels` are indices into `model.classes`, one for each of `rows`."""
    features, source = _chosen(model, table, rows), np.random.default_rng(seed)
    if len(labels) != (count := len(features[0].lengths())):
        raise ValueError(f"there are {len(labels)} labels for {count} rows")
    if repeats < 2:
        raise ValueError(f"repeats is {repeats}; it must be at least 2, to give a deviation")

    def score(given: FeatureTable) -> float:
        metrics = score_probabilities(labels, model.probabilities(given), model.training.accuracy_weight).metrics
        if metric not in metrics:
            raise ValueError(f"metric is {metric!r}; on these rows it must be one of {', '.join(metrics)}")
        return metrics[metric]

    whole, importances = score(features), {}
    for index, modality in enumerate(features):
        shuffles = (modality.take(source.permutation(count)) for _ in range(repeats))
        falls = [whole - score((*features[:index], shuffled, *features[index + 1 :])) for shuffled in shuffles]
        importances[modality.shape.name] = Importance(float(np.mean(falls)), float(np.std(falls, ddof=1)))
    return importances


def contributions(model: SavedModel, table: Table, rows: Rows | None = None) -> Contributions:
    """Exact Shapley values of the probabilities: a modality's gain, averaged over every order of adding them all."""
    names = [shape.name for shape in model.shapes]
    if len(names) > MOST_SHAPLEY_MODALITIES:
        raise ValueError(f"{len(names)} modalities have too many subsets; the most is {MOST_SHAPLEY_MODALITIES}")
    features = _chosen(model, table, rows)
    given = {
        frozenset(subset): probabilities(model, features, missing=set(names) - set(subset))
        for size in range(len(names) + 1)
        for subset in itertools.combinations(names, size)
    }

    def shapley(name: str) -> Probabilities:
        gains = [
            (given[others | {name}] - without) / (len(names) * math.comb(len(names) - 1, len(others)))
            for others, without in given.items()
            if name not in others
        ]
        return np.asarray(np.sum(gains, axis=0), np.float32)

    return Contributions(given[frozenset(names)], given[frozenset()], {name: shapley(name) for name in names})


def attention_maps(model: SavedModel, table: Table, row: int) -> list[AttentionMap]:
    """Every attention of the model, for one row. There is none to a single frame, or to or from a missing modality."""
    features, only = _chosen(model, table, np.array([row])), np.array([0])
    present = {modality.shape.name for modality in features if modality.lengths()[0]}
    inputs, _ = next(batches_of_frames(model.feed(DeviceTable(features, torch.device("cpu")), only), only, 1, 0))
    with torch.no_grad(), watching_attention(model.module.cpu()) as layers:
        model.module(inputs)
    return [
        AttentionMap(layer or model.model.name, asker, source, weights[0].numpy())
        for layer, maps in layers.items()
        for (asker, source), weights in maps.items()
        if {asker, source} <= present and weights.shape[-1] > 1
    ]


def _chosen(model: SavedModel, table: Table, rows: Rows | None) -> FeatureTable:
    features = table if isinstance(table, tuple) else model.read(table)
    if rows is None:
        return features
    rows, count = np.asarray(rows), len(features[0].lengths())
    if not len(rows) or rows.min() < 0 or rows.max() >= count:
        raise ValueError(f"rows must hold at least one row number, each from 0 to {count - 1}")
    return tuple(modality.take(rows) for modality in features)
