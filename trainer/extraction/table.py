"""Writes the feature table a row group at a time, so that memory doesn't grow with the corpus."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.faults import Features
from flocktune.trainer.corpora.manifest import extra_columns
from flocktune.trainer.data.recipe import METADATA_KEY, Recipe
from flocktune.trainer.files.output import replacing

TableRow = tuple[Clip, dict[str, Features]]  # a modality that is missing has no entry

_GROUP_BYTES = 8 << 20
_FIELDS = {"id": "id", "speaker": "speaker", "label": "label", "transcript": "text"}


def describing_columns(clips: Sequence[Clip]) -> list[str]:
    """The manifest's columns that go into the table, all as text."""
    present = [column for column, field in _FIELDS.items() if any(getattr(clip, field) for clip in clips)]
    return list(dict.fromkeys([*present, *extra_columns(clips)]))


def write_table(path: Path, recipe: Recipe, columns: list[str], sequences: set[str], rows: Iterable[TableRow]) -> None:
    vector = pa.list_(pa.float32())
    fields = [(column, pa.string()) for column in columns]
    fields += [(name, pa.list_(vector) if name in sequences else vector) for name in recipe.steps]
    schema = pa.schema(fields, metadata={METADATA_KEY: recipe.to_json()})
    group: list[TableRow] = []

    def write_group() -> None:
        arrays = [pa.array([_cell(clip, column) for clip, _ in group], pa.string()) for column in columns]
        arrays += [_lists([row.get(name) for _, row in group], name in sequences) for name in recipe.steps]
        writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
        group.clear()

    with replacing(path) as draft, pq.ParquetWriter(draft, schema, use_dictionary=columns) as writer:
        size = 0
        for row in rows:
            group.append(row)
            size += sum(features.nbytes for features in row[1].values())
            if size >= _GROUP_BYTES:
                write_group()
                size = 0
        if group:
            write_group()


def _cell(clip: Clip, column: str) -> str | None:
    return (column in _FIELDS and getattr(clip, _FIELDS[column])) or clip.extra.get(column) or None


def _lists(cells: list[Features | None], sequence: bool) -> pa.Array:
    present = [cell for cell in cells if cell is not None]
    values = pa.array(np.concatenate([np.empty(0, np.float32), *(cell.ravel() for cell in present)]))
    if sequence:
        width = present[0].shape[1] if present else 1
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, width, dtype=np.int32), values)
    offsets = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array([cell is None for cell in cells]))
