"""Who speaks in a table's rows. Corpora number their speakers alike, so a name counts only within its corpus."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flocktune.trainer.data.columns import plain, read_categories
from flocktune.trainer.data.table import Rows
from flocktune.trainer.errors import DataError


class Person(NamedTuple):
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
