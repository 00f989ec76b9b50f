"""New data as a trained model's inputs, from a Parquet file or from arrays in memory, read by the same rules."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.data.cache import open_table
from flocktune.trainer.data.columns import column_key, find_modalities, open_parquet, shorten
from flocktune.trainer.data.convert import MAX_FRAMES
from flocktune.trainer.data.padding import without_padding, without_zero_ends
from flocktune.trainer.data.recipe import with_feature_names
from flocktune.trainer.data.table import BLANK_FRAME, FeatureTable, Modality, ModalityShape
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.node_cache import file_fingerprint


def read_inputs(path: Path, shapes: Sequence[ModalityShape], without: Collection[str]) -> FeatureTable:
    """See `SavedModel.read`."""
    with open_parquet(path) as file:
        names = tuple(shape.name for shape in shapes if shape.name not in without)
        columns, rows = find_modalities(path, file.schema_arrow, names), file.metadata.num_rows
        opened = open_table(path, file_fingerprint(path), columns)
        found = {modality.shape.name: modality for modality in opened if modality.shape.features}
        for wanted in (shape for shape in shapes if shape.name in found):
            given = _in_order_of(path, wanted, with_feature_names(file, columns[wanted.name], found[wanted.name]))
            if (given.shape.features, given.shape.sequence) != (wanted.features, wanted.sequence):
                raise DataError(
                    f"{path}: column {columns[wanted.name]!r} holds {_in_words(given.shape)}; "
                    f"the model was trained on {_in_words(wanted)}"
                )
            found[wanted.name] = without_padding(path, file, replace(given, shape=wanted))
    return tuple(found.get(shape.name) or Modality.absent(shape, rows) for shape in shapes)


def _in_order_of(path: Path, wanted: ModalityShape, modality: Modality) -> Modality:
    """Matches features by name, where both sides name them. Raises DataError unless the names are the same."""
    trained_on, given = wanted.feature_names, modality.shape.feature_names
    if not (trained_on and given):
        return modality
    # Case and spacing count only where they alone tell two columns apart.
    are_distinct = all(len(set(map(column_key, names))) == len(names) for names in (trained_on, given))
    key = column_key if are_distinct else str
    indices, known = {key(name): index for index, name in enumerate(given)}, set(map(key, trained_on))
    causes = []
    if absent := [name for name in trained_on if key(name) not in indices]:
        causes.append(f"lacks {shorten(absent)}, which the model was trained on")
    if extra := [name for name in given if key(name) not in known]:
        causes.append(f"has {shorten(extra)}, which the model was not trained on")
    if causes:
        raise DataError(
            f"{path}: {wanted.name!r} {', and '.join(causes)}. "
            f"Extract it from the same columns; --set {wanted.name}.columns= chooses them"
        )
    order = [indices[key(name)] for name in trained_on]
    return modality if order == sorted(order) else replace(modality, values=modality.values.take(order, axis=1))


def modality_of(shape: ModalityShape, cells: Iterable[Any]) -> Modality:
    """Each cell is one row's vector, or its sequence of vectors, or None where the modality is missing."""
    rows = []
    for row, cell in enumerate(cells):
        try:
            rows.append(_frames(shape, cell))
        except (ValueError, TypeError) as error:
            raise DataError(
                f"{shape.name!r}, row {row}: {error}; the model was trained on {_in_words(shape)}"
            ) from None
    values = np.concatenate([Modality.absent(shape, 0).values, *rows])
    unknown = ~np.isfinite(values)
    values[unknown] = np.nan
    modality = Modality(shape, values, np.cumsum([BLANK_FRAME + 1, *map(len, rows)]), int(unknown[1:].sum()))
    return without_zero_ends(modality) if shape.zero_padded else modality


def _in_words(shape: ModalityShape) -> str:
    return f"{'sequences of vectors' if shape.sequence else 'vectors'} of {shape.features} values"


def _frames(shape: ModalityShape, cell: Any) -> NDArray[np.float32]:
    given = cell if shape.sequence and cell is not None else [cell]
    if len(given) > MAX_FRAMES:
        raise ValueError(f"it has {len(given)} frames, and the most is {MAX_FRAMES}")
    with np.errstate(over="ignore"):  # a double beyond float32's range becomes infinite, hence missing
        vectors = [np.asarray(each, np.float32) for each in given if each is not None and np.size(each)]
    if odd := {each.shape for each in vectors} - {(shape.features,)}:
        raise ValueError(f"it has a vector of shape {min(odd)}")
    frames = np.array(vectors, np.float32).reshape(-1, shape.features)
    return frames[np.isfinite(frames).any(axis=1)]
