"""Chooses the settings that fit a feature table. It refuses to guess between ambiguous columns."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flocktune.trainer.data.columns import SettingError, find_column, holds_floats, open_parquet
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.protocol import SplitRequest, split_table
from flocktune.trainer.data.roles import find_label, find_roles, notes_on_unread
from flocktune.trainer.data.spectrograms import is_spectrogram
from flocktune.trainer.data.splits import Split
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import local_path
from flocktune.trainer.settings import DEFAULT_FOLDS, FIXED_EPOCH_DEFAULTS, DataSettings

_FEWEST_STEPS, _MOST_EPOCHS = 400, 100


@dataclass(frozen=True)
class Fit:
    data: DataSettings
    dataset: Dataset
    folds: int
    model: dict[str, Any]  # the config's sections
    training: dict[str, Any]
    notes: list[str]  # on the columns that are left out


def fit_table(wanted: DataSettings) -> Fit:
    """Fills in what `wanted` leaves open; with an empty label, it looks for one. Raises DataError."""
    try:
        return _fit(local_path(wanted.table), wanted)
    except SettingError as error:
        raise DataError(error.for_options) from None


def _fit(path: Path, wanted: DataSettings) -> Fit:
    with open_parquet(path) as file:
        schema, roles = file.schema_arrow, find_roles(path, file, wanted)
    label = find_column(path, schema, wanted.label) if wanted.label else find_label(path, schema, roles)
    data = replace(wanted, label=label, group=roles.group, split=roles.split)
    left_out: dict[str, str] = {}
    try:
        dataset = prepare_dataset(data, DEFAULT_FOLDS, 0, _most_folds)
    except SettingError as error:
        left_out = error.copies
        rest = tuple(field.name for field in schema if holds_floats(field) and field.name not in left_out)
        if wanted.modalities or not (left_out and rest):
            raise
        dataset = prepare_dataset(replace(data, modalities=rest), DEFAULT_FOLDS, 0, _most_folds)
    notes = [
        f"Left out of the modalities: {column!r} {cause}. If it is a real feature, name it with --trust."
        for column, cause in left_out.items()
    ]
    if left_out:
        notes += notes_on_unread(
            schema, [label, data.group, data.split, *(each.lengths_column for each in dataset.shapes)]
        )
    data = replace(data, modalities=tuple(dataset.columns.values()))
    return Fit(data, dataset, len(dataset.split.folds), _model(dataset), _training(dataset), notes)


def _most_folds(request: SplitRequest) -> Split:
    for folds in range(request.folds, 2, -1):
        with suppress(DataError):
            return split_table(request._replace(folds=folds))
    return split_table(request._replace(folds=2))


def _model(dataset: Dataset) -> dict[str, Any]:
    """docs/figures.md has the measurements for vectors, and docs/models.md those for one sequence."""
    sequences = [shape.sequence for shape in dataset.shapes]
    if not any(sequences):
        return {"name": "mlp", "width": 128}
    if len(sequences) > 1:
        return {"name": "ecmaf", "width": 64}
    if is_spectrogram(dataset.open_table()[0], dataset.split.train):
        return {"name": "spectrogram-cnn"}
    return {"name": "cnn", "filters": 64, "width": 128}


def _training(dataset: Dataset) -> dict[str, Any]:
    """A small table gets smaller batches and more epochs, so that it still has enough steps."""
    rows, epochs = len(dataset.split.fitted(0, stops_early=False)), FIXED_EPOCH_DEFAULTS["max_epochs"]
    usual = FIXED_EPOCH_DEFAULTS["batch_size"]
    batch = usual if rows * epochs >= _FEWEST_STEPS * usual else usual // 2
    return {"max_epochs": min(max(epochs, _FEWEST_STEPS * batch // rows), _MOST_EPOCHS), "batch_size": batch}
