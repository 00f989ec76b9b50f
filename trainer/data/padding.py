"""Leaves out the frames that only fill a table's sequences up to a common length."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flocktune.trainer.data.columns import called, read_batches
from flocktune.trainer.data.padding_rules import Ends, Lengths, inside, named_lengths, runs_at_ends
from flocktune.trainer.data.recipe import unpadded_columns
from flocktune.trainer.data.table import Modality, Rows


def find_padding(path: Path, file: pq.ParquetFile, modality: Modality, rows: Rows) -> Modality:
    """The modality less its padding, with a shape that says how that was told. Only `rows` decide how."""
    if not (shape := modality.shape).sequence:
        return modality
    ends = Ends(modality.blocks(), modality.offsets[rows], modality.lengths()[rows])
    # `extract` saw the source's lengths and times, so the zeros that it kept are data.
    zeros_are_data = ends.zero.any() and called(unpadded_columns(file), [shape.name])
    # Either end stands for both, since a model's input may be padded at the other.
    shape = replace(shape, zero_padded=not zeros_are_data and bool(ends.zero_padded().any()))
    shape = replace(shape, filler=ends.filler) if shape.zero_padded else shape
    for column, are_own in named_lengths(shape.name, _number_columns(file)).items():
        if ends.fit(_read_lengths(path, file, column)[rows], are_own):
            shape = replace(shape, lengths_column=column)
            break
    return without_padding(path, file, replace(modality, shape=shape))


def without_padding(path: Path, file: pq.ParquetFile, modality: Modality) -> Modality:
    """As its shape says: by the column of lengths if this table has it, else by the zeros."""
    shape = modality.shape
    if shape.lengths_column and len(found := called(_number_columns(file), [shape.lengths_column])) == 1:
        ends = Ends(modality.blocks(), modality.offsets[:-1], modality.lengths(), shape.filler)
        modality = modality.cut(*ends.kept(_read_lengths(path, file, found[0]), np.full(2, shape.zero_padded)))
        if not modality.non_finite:  # or the lengths count frames that were dropped, and leave as many zeros
            return modality
    return without_zero_ends(modality) if shape.zero_padded else modality


def without_zero_ends(modality: Modality) -> Modality:
    """Less the frames of zeros, or of the shape's filler, before each row's first other frame and after its last."""
    zero = np.concatenate([(block == modality.shape.filler).all(axis=1) for block in modality.blocks()])
    stored = modality.lengths()
    return modality.cut(*inside(runs_at_ends(zero, modality.offsets[:-1], stored), stored))


def _number_columns(file: pq.ParquetFile) -> list[str]:
    schema = file.schema_arrow
    numbers = (field.name for field in schema if pa.types.is_integer(field.type) or pa.types.is_floating(field.type))
    return [name for name in numbers if len(schema.get_all_field_indices(name)) == 1]


def _read_lengths(path: Path, file: pq.ParquetFile, column: str) -> Lengths:
    batches = read_batches(path, file, column, 65_536)
    return np.concatenate([batch.to_numpy(zero_copy_only=False).astype(float) for batch in batches])
