"""The feature table as memory-mapped arrays, which all processes of a node share through the page cache."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]

VALUES_FILE = "values.float32"
OFFSETS_FILE = "offsets.npy"
SUMMARY_FILE = "summary.json"

# The first frame of every values file is all NaN. Padding and missing modalities point at it.
BLANK_FRAME = 0


@dataclass(frozen=True)
class ModalityShape:
    name: str
    features: int
    sequence: bool  # False: at most one frame a row


@dataclass(frozen=True)
class Modality:
    """Row r owns the frames `values[offsets[r]:offsets[r + 1]]`; none means missing. NaN is a missing value."""

    shape: ModalityShape
    values: NDArray[np.float32]  # [frames, features], read-only
    offsets: Rows
    non_finite: int  # how many values of the source were null, NaN or infinite

    @classmethod
    def open(cls, name: str, folder: Path) -> "Modality":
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
    def absent(cls, shape: ModalityShape, rows: int) -> "Modality":
        return cls(shape, np.full((1, shape.features), np.nan, np.float32), np.full(rows + 1, BLANK_FRAME + 1), 0)

    def lengths(self) -> Rows:
        return np.diff(self.offsets)

    def take(self, rows: Rows) -> "Modality":
        """A copy in memory of these rows, in this order."""
        lengths = self.lengths()[rows]
        offsets = BLANK_FRAME + 1 + np.append(0, np.cumsum(lengths))
        frames = np.repeat(self.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[0], offsets[-1])
        return Modality(self.shape, self.values[np.append(BLANK_FRAME, frames)], offsets, self.non_finite)


FeatureTable = tuple[Modality, ...]
