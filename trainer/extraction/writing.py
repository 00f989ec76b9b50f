"""Writes the feature table a row group at a time, so that memory doesn't grow with the corpus."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flocktune.trainer.corpora.clip import Clip, Features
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
    with replacing(path) as draft, pq.ParquetWriter(draft, schema, use_dictionary=columns) as writer:
        group, size = [], 0
        for clip, features in rows:
            cells = {name: list(values) if name in sequences else values for name, values in features.items()}
            group.append({column: _cell(clip, column) for column in columns} | cells)
            size += sum(values.nbytes for values in features.values())
            if size >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_pylist(group, schema))


def _cell(clip: Clip, column: str) -> str | None:
    return (column in _FIELDS and getattr(clip, _FIELDS[column])) or clip.extra.get(column) or None
