"""Chooses the settings that fit a feature table. Where its columns allow two readings, it asks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flocktune.trainer.data.columns import (
    Categories,
    find_column,
    holds_floats,
    open_parquet,
    plain,
    read_batches,
    shorten,
)
from flocktune.trainer.data.dataset import Dataset, prepare_dataset
from flocktune.trainer.data.protocol import PART_SPELLINGS, split_table
from flocktune.trainer.data.roles import LABEL_LIKE, SPEAKER_NAMES, SPLIT_NAMES, called, label_like_lists
from flocktune.trainer.data.splits import Split
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import Location, local_path
from flocktune.trainer.settings import DEFAULT_FOLDS, DataSettings, ModelSettings

_DESCRIBING = ("id", "transcript", "__index_level_0__")  # the last is pandas's index
_NARROWEST = 32
_ROWS_PER_UNIT = 16


@dataclass(frozen=True)
class Fit:
    data: DataSettings
    dataset: Dataset
    folds: int
    width: int
    left_out: list[str]  # columns of float lists whose names say that they hold the answer


def fit_table(
    table: Location, label: str | None, group: str | None, split: str | None, modalities: Sequence[str] | None
) -> Fit:
    """Raises DataError. `group` and `split` are a column, None for none, or auto."""
    path = local_path(table)
    with open_parquet(path) as file:
        schema = file.schema_arrow
        plain_columns = [field.name for field in schema if not pa.types.is_nested(field.type)]
        label, group, split = (
            name if name in (None, "auto") else find_column(path, schema, str(name)) for name in (label, group, split)
        )
        free = [name for name in plain_columns if name not in (label, group, split)]
        if group == "auto":
            group = _only(path, _own_name_first(free, (*SPEAKER_NAMES, "group")), "the speakers", "--group")
        if split == "auto":
            found = [name for name in called(free, SPLIT_NAMES) if _names_parts(path, file, name)]
            split = _only(path, found, "the split", "--split")
        label = label or _choose_label(path, [name for name in free if name not in (group, split)])
    floats = [field.name for field in schema if holds_floats(field)]
    left_out = [] if modalities else label_like_lists(schema)
    chosen = modalities or [name for name in floats if name not in left_out]
    if left_out and not chosen:
        raise DataError(
            f"{path}: only {shorten(left_out)} holds lists of floats; if they are features, pass --modalities"
        )
    data = DataSettings(str(table), tuple(dict.fromkeys(chosen)) or None, label, group, split)
    dataset = prepare_dataset(data, DEFAULT_FOLDS, 0, _most_folds)
    data = replace(data, modalities=tuple(dataset.columns.values()))
    return Fit(data, dataset, len(dataset.split.folds), _width(dataset), left_out)


def _own_name_first(columns: list[str], names: Sequence[str]) -> list[str]:
    """A column that has flocktune's own name is the one that a search would take, so the others don't compete."""
    return called(columns, names[:1]) or called(columns, names)


def _only(path: Path, columns: list[str], role: str, option: str) -> str | None:
    if len(columns) > 1:
        raise DataError(f"{path}: {shorten(columns)} could each be {role}; say which with {option} COLUMN")
    return columns[0] if columns else None


def _choose_label(path: Path, columns: list[str]) -> str:
    describing = called(columns, _DESCRIBING)
    others = [name for name in columns if name not in describing]
    if label := _only(path, _own_name_first(columns, LABEL_LIKE) or others, "the label", "--label"):
        return label
    raise DataError(f"{path}: no column looks like a label; name the column of classes with --label COLUMN")


def _names_parts(path: Path, file: pq.ParquetFile, column: str) -> bool:
    """One such value is enough: a flawed split must be asked about, or its test rows would be trained on."""
    values = (value for batch in read_batches(path, file, column, 65_536) for value in batch.unique().to_pylist())
    return any(plain(str(value)) in PART_SPELLINGS for value in values)


def _most_folds(
    path: Path, labels: Categories, groups: Categories | None, parts: Categories | None, most: int, seed: int
) -> Split:
    for folds in range(most, 2, -1):
        with suppress(DataError):
            return split_table(path, labels, groups, parts, folds, seed)
    try:
        return split_table(path, labels, groups, parts, 2, seed)
    except DataError as error:
        # The search's message names the config's keys, and there is no config yet.
        cause = (
            str(error).replace("Use fewer folds, or set", "Or set").replace("set data.group to null", "pass --no-group")
        )
        raise DataError(f"{cause}{'; or pass --no-split, to draw a new split' if parts else ''}") from None


def _width(dataset: Dataset) -> int:
    """A rule of thumb: a power of two, at most the paper's, that neither the rows nor the features are too few for."""
    wanted = min(len(dataset.split.train) // _ROWS_PER_UNIT, sum(shape.features for shape in dataset.shapes))
    return min(1 << (max(wanted, _NARROWEST) - 1).bit_length(), ModelSettings.width)
