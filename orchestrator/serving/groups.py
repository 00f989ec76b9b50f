"""Groups a table's rows: by who speaks, or by the values of one column, such as sex or age."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flocktune.trainer.data.columns import find_column, open_parquet, plain, read_batches, read_categories
from flocktune.trainer.data.table import Rows
from flocktune.trainer.errors import DataError

_MOST_PLAIN_NUMBERS = 10
_MOST_SUBGROUPS = 1000
_MISSING = "(missing)"


class Person(NamedTuple):
    """Corpora number their speakers alike, so a name counts only within its corpus."""

    corpus: str  # empty where the table doesn't say
    name: str


@dataclass(frozen=True)
class Speakers:
    names: list[str]  # as the table spells them
    people: list[Person]
    codes: Rows  # each row's index into both

    def among(self, others: Iterable[Person]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """For each speaker: whether they may be one of `others`, and whether they only have the name of one."""
        corpora: dict[str, set[str]] = defaultdict(set)
        for corpus, name in others:
            corpora[name].add(corpus)
        named = np.array([name in corpora for _, name in self.people])
        fits = np.array([not corpus or bool(corpora[name] & {corpus, ""}) for corpus, name in self.people])
        return named & fits, named & ~fits


def read_speakers(path: Path, file: pq.ParquetFile, column: str) -> Speakers:
    """`flocktune prepare` writes a `corpus` column, and in a merged table also puts the corpus before each name."""
    speakers = read_categories(path, file, column)
    corpora: tuple[str, ...] = ("",)
    corpus_codes = np.zeros_like(speakers.codes)
    with suppress(DataError):  # there is no such column, or it has gaps
        found = read_categories(path, file, "corpus")
        corpora, corpus_codes = found.names, found.codes
    pairs, codes = np.unique(np.stack([speakers.codes, corpus_codes], axis=1), axis=0, return_inverse=True)
    people = []
    for speaker, corpus in pairs:
        prefix, _, name = plain(speakers.names[speaker]).rpartition("/")
        people.append(Person(prefix or plain(corpora[corpus]), name))
    return Speakers([speakers.names[speaker] for speaker, _ in pairs], people, codes.reshape(-1))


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
