"""Writes a made-up feature table with a planted signal, for the tests and the benchmarks."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flocktune.trainer.data.table import SYNTHETIC_KEY

EMOTIONS = ("angry", "disgust", "fear", "happy", "neutral", "sad")
# The distance of a class's centre from the origin, in deviations of the noise.
SIGNAL = {"visual": 1.5, "audio": 1.1, "text": 0.6}
_VALUES_PER_ROW_GROUP = 1 << 21


def write_synthetic_table(
    path: Path | str,
    rows: int = 1200,
    seed: int = 0,
    *,
    speakers: int = 30,
    features: tuple[int, int, int] = (24, 16, 8),
    frames: tuple[int, int, int] = (0, 0, 0),
    ragged: bool = True,
    missing: float = 0.0,
    signal: float = 1.0,
) -> None:
    """`features` and `frames` are for visual, audio and text. 0 frames makes a vector; more make a sequence of
    that length, or of any length up to it if `ragged`. `missing` is the share of nulls in each modality.
    `signal` multiplies the distance between the classes; many features with few rows need more of it.
    """
    generator = np.random.default_rng(seed)
    speaker = np.arange(rows) % speakers
    label = (np.arange(rows) // speakers + speaker) % len(EMOTIONS)
    centres, accents = [], []
    for size, strength in zip(features, SIGNAL.values(), strict=True):
        directions = generator.normal(size=(len(EMOTIONS), size))
        centres.append(signal * strength * directions / np.linalg.norm(directions, axis=1, keepdims=True))
        accents.append(generator.normal(scale=0.3, size=(speakers, size)))

    def row_group(part: slice) -> pa.Table:
        columns = {
            "id": [f"clip{row:07d}" for row in range(rows)[part]],
            "speaker": [f"speaker{index:04d}" for index in speaker[part]],
            "label": [EMOTIONS[index] for index in label[part]],
        }
        for name, centre, accent, longest in zip(SIGNAL, centres, accents, frames, strict=True):
            means = (centre[label[part]] + accent[speaker[part]]).astype(np.float32)
            columns[name] = _noisy_column(generator, means, longest, ragged, missing)
        return pa.table(columns, metadata={SYNTHETIC_KEY: f"generated with seed {seed}; not real data"})

    step = max(1, _VALUES_PER_ROW_GROUP // int(np.dot(features, np.maximum(frames, 1))))
    first = row_group(slice(0, step))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, first.schema, compression="none", use_dictionary=False) as writer:  # noise won't shrink
        writer.write_table(first)
        for start in range(step, rows, step):
            writer.write_table(row_group(slice(start, start + step)))


def _noisy_column(
    generator: np.random.Generator, means: NDArray[np.float32], longest: int, ragged: bool, missing: float
) -> pa.Array:
    rows, size = means.shape
    clips = means + generator.standard_normal(means.shape, np.float32)
    absent = np.asarray(generator.random(rows) < missing)
    if not longest:
        return _lists(pa.array(clips[~absent].ravel()), np.where(absent, 0, size), absent)
    lengths = np.where(absent, 0, generator.integers(1 if ragged else longest, longest + 1, rows))
    values = np.repeat(clips, lengths, axis=0)
    values += 0.5 * generator.standard_normal(values.shape, np.float32)
    return _lists(_lists(pa.array(values.ravel()), np.full(len(values), size), None), lengths, absent)


def _lists(items: pa.Array, lengths: NDArray[np.int64], absent: NDArray[np.bool_] | None) -> pa.Array:
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=None if absent is None else pa.array(absent))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the Parquet file to write")
    write_synthetic_table(parser.parse_args().out)
