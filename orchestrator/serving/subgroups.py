"""Divides a table's rows by the values of one column, such as sex or age."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flocktune.trainer.data.columns import find_column, open_parquet, plain, read_batches
from flocktune.trainer.data.table import Rows
from flocktune.trainer.errors import DataError

_MOST_PLAIN_NUMBERS = 10
_MOST_SUBGROUPS = 1000
_MISSING = "(missing)"


def subgroups(table: Path, wanted: str, rows: Rows) -> dict[str, Rows]:
    """By name, positions in `rows`. A column of many different numbers is cut into quartiles."""
    with open_parquet(table) as file:
        column = find_column(table, file.schema_arrow, wanted)
        if pa.types.is_nested(kind := file.schema_arrow.field(column).type):
            raise DataError(f"{table}: column {column!r} holds {kind}; to score by it, it must hold one value a row")
        everything = [value for batch in read_batches(table, file, column, 65_536) for value in batch.to_pylist()]
    values = [everything[row] for row in rows]
    texts = ["" if value is None or value != value else str(value).strip() for value in values]
    present = np.flatnonzero(texts)
    numbers = np.array([_number(texts[position]) for position in present])
    # Speakers are often numbered, and a range of them would mean nothing.
    if np.isfinite(numbers).all() and plain(column) != "speaker" and len(np.unique(numbers)) > _MOST_PLAIN_NUMBERS:
        groups = _quartiles(numbers, present)
    else:
        groups = _by_value(texts)
    if len(groups) > _MOST_SUBGROUPS:
        raise DataError(
            f"{table}: column {column!r} has {len(groups)} values; the most to score by is {_MOST_SUBGROUPS}"
        )
    if len(present) < len(rows):
        groups[_MISSING] = np.setdiff1d(np.arange(len(rows)), present)
    return {f"{column}: {name}": members for name, members in groups.items()}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _quartiles(numbers: NDArray[np.float64], positions: Rows) -> dict[str, Rows]:
    quartile = np.quantile(numbers, [0.25, 0.5, 0.75]).searchsorted(numbers)
    members = [quartile == each for each in np.unique(quartile)]
    return {f"{numbers[each].min():.10g} to {numbers[each].max():.10g}": positions[each] for each in members}


def _by_value(texts: list[str]) -> dict[str, Rows]:
    positions: dict[str, list[int]] = {}
    for position, text in enumerate(texts):
        if text:
            positions.setdefault(plain(text), []).append(position)
    return {texts[members[0]]: np.array(members) for _, members in sorted(positions.items())}
