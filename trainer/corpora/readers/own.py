"""A manifest, to be relabelled, merged or checked."""

from collections.abc import Iterator
from pathlib import Path

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.manifest import read_manifest
from flocktune.trainer.corpora.readers.base import Dropped, ReadOptions

LAYOUT = "a CSV, TSV, JSON Lines or Parquet file with the columns id and label"


def read(root: Path, options: ReadOptions) -> Iterator[Clip | Dropped]:
    for clip in read_manifest(root, options.columns):
        yield clip if clip.label else Dropped("", "no label")
