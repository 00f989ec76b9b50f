"""The feature table as memory-mapped arrays, which all processes of a node share through the page cache."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]

SYNTHETIC_KEY = b"flocktune.synthetic"  # in the Parquet metadata of a generated table
VALUES_FILE = "values.float32"
OFFSETS_FILE = "offsets.npy"
SUMMARY_FILE = "summary.json"

# The first frame of every values file is all NaN. Padding and missing modalities point at it.
BLANK_FRAME = 0
_VALUES_PER_BLOCK = 1 << 20


@dataclass(frozen=True)
class ModalityShape:
    name: str
    features: int
    sequence: bool  # False: at most one frame a row
    zero_padded: bool = False  # whether all-zero frames at the ends of a sequence are padding
    filler: float = 0.0  # the value of those frames, where it isn't zero
    lengths_column: str | None = None  # says how many frames of a row aren't padding, in a table that has it
    feature_names: tuple[str, ...] = ()  # where the features were joined from a sheet's columns


@dataclass(frozen=True)
class Modality:
    """Row r owns `lengths()[r]` frames from `values[offsets[r]]` on; none means missing. NaN is a missing value."""

    shape: ModalityShape
    values: NDArray[np.float32]  # [frames, features], read-only
    offsets: Rows
    non_finite: int  # how many values of the source were null, NaN or infinite
    kept: Rows | None = None  # the lengths, where a row's frames don't run up to the next row's

    @classmethod
    def open(cls, name: str, folder: Path) -> Modality:
        """Raises OSError or ValueError if the folder is absent or cut short."""
        summary = json.loads((folder / SUMMARY_FILE).read_text())
        offsets = np.load(folder / OFFSETS_FILE, mmap_mode="r")
        size = (int(offsets[-1]), summary["features"])
        # A column without a single value has no features, and an empty file can't be mapped.
        values = (
            np.memmap(folder / VALUES_FILE, np.float32, "r", shape=size) if all(size) else np.empty(size, np.float32)
        )
        shape = ModalityShape(name, summary["features"], summary["sequence"])
        return cls(shape, values, offsets, summary["non_finite"])

    @classmethod
    def absent(cls, shape: ModalityShape, rows: int) -> Modality:
        return cls(shape, np.full((1, shape.features), np.nan, np.float32), np.full(rows + 1, BLANK_FRAME + 1), 0)

    def lengths(self) -> Rows:
        return np.diff(self.offsets) if self.kept is None else self.kept

    def cut(self, skipped: Rows, kept: Rows) -> Modality:
        """A view in which each row skips its first frames, and keeps some of those that follow."""
        return replace(self, offsets=self.offsets + np.append(skipped, 0), kept=kept)

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        """All of `values`, some frames at a time."""
        step = max(1, _VALUES_PER_BLOCK // max(self.shape.features, 1))
        return (np.asarray(self.values[start : start + step]) for start in range(0, len(self.values), step))

    def frame_hashes(self) -> NDArray[np.uint64]:
        """[frames, 2]: a hash of each frame's even features, and one of its odd ones, which is 0 if there are none."""
        weights = np.random.default_rng(0).integers(2**64, size=self.shape.features, dtype=np.uint64)
        hashes = []
        for block in self.blocks():
            words = (block + np.float32(0)).view(np.uint32) + np.uint64(1)  # adding zero makes -0 the same as 0
            hashes.append(np.stack([words[:, half::2] @ weights[half::2] for half in (0, 1)], axis=1))
        return np.concatenate(hashes)

    def frames_of(self, rows: Rows) -> tuple[Rows, Rows]:
        """Of each frame of these rows, in order: its place in `values`, and its place in its row."""
        lengths = self.lengths()[rows]
        steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.repeat(self.offsets[rows], lengths) + steps, steps

    def take(self, rows: Rows) -> Modality:
        """A copy in memory of these rows, in this order."""
        offsets = BLANK_FRAME + 1 + np.append(0, np.cumsum(self.lengths()[rows]))
        values = self.values[np.append(BLANK_FRAME, self.frames_of(rows)[0])]
        return Modality(self.shape, values, offsets, self.non_finite)


FeatureTable = tuple[Modality, ...]
