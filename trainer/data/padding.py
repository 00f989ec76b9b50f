"""Finds the frames that only fill sequences up to a common length, and leaves them out, for searches and `extract`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flocktune.trainer.data.columns import columns_named, read_batches
from flocktune.trainer.data.recipe import unpadded_columns
from flocktune.trainer.data.table import Modality, Rows

Flags = NDArray[np.bool_]
Lengths = NDArray[np.float64]  # as a source gives them, NaN where it gives none

_LENGTH_WORDS = (
    *(prefix + word for prefix in ("", "seq_", "sequence_") for word in ("length", "lengths", "len", "lens")),
    *("frames", "n_frames", "num_frames", "frame_count"),
)
_SPARSE = 0.05  # data is sparse where at least this share of the inner frames is zero
_FILLED = 0.25  # of the rows must end in a constant other than zero, for it to be padding
_MINOR_SHARE = 0.1  # zeros at one end are data if they are under this share of the largest padding


def find_padding(path: Path, file: pq.ParquetFile, modality: Modality, rows: Rows) -> Modality:
    """The modality without its padding. Its shape records the rule, which is inferred from `rows` alone."""
    if not (shape := modality.shape).sequence:
        return modality
    ends = SequenceEnds(modality.blocks(), modality.offsets[rows], modality.lengths()[rows])
    # `extract` saw the source's lengths and times, so the zeros that it kept are data.
    zeros_are_data = ends.zero.any() and columns_named(unpadded_columns(file), [shape.name])
    # Padding at one end turns the rule on for both, since a model's input may be padded at the other.
    shape = replace(shape, zero_padded=not zeros_are_data and bool(ends.zero_padded().any()))
    shape = replace(shape, filler=ends.filler) if shape.zero_padded else shape
    for column, are_own in length_columns(shape.name, _number_columns(file)).items():
        if ends.lengths_count_frames(_read_lengths(path, file, column)[rows], are_own):
            shape = replace(shape, lengths_column=column)
            break
    return without_padding(path, file, replace(modality, shape=shape))


def without_padding(path: Path, file: pq.ParquetFile, modality: Modality) -> Modality:
    """As its shape says: by the column of lengths if this table has it, else by the zeros."""
    shape = modality.shape
    if shape.lengths_column and len(found := columns_named(_number_columns(file), [shape.lengths_column])) == 1:
        ends = SequenceEnds(modality.blocks(), modality.offsets[:-1], modality.lengths(), shape.filler)
        modality = modality.cut(*ends.kept(_read_lengths(path, file, found[0]), np.full(2, shape.zero_padded)))
        if not modality.non_finite:  # or the lengths count frames that were dropped, and leave as many zeros
            return modality
    return without_zero_ends(modality) if shape.zero_padded else modality


def without_zero_ends(modality: Modality) -> Modality:
    """Without the frames of zeros, or of the shape's filler, before each row's first other frame and after its last."""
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


def length_columns(sequences: str, names: Sequence[str], alone: bool = False) -> dict[str, bool]:
    """Those of `names` that may hold the lengths, likeliest first, and whether each can't be another modality's.

    `alone` says that the source has no other sequences.
    """
    own = columns_named(names, [form for word in _LENGTH_WORDS for form in (sequences + word, word + sequences)])
    bare = columns_named(names, _LENGTH_WORDS)
    others = [name for name in names if name.casefold().endswith(("_len", "_lens", "_length", "_lengths"))]
    return {name: name in own + bare * alone for name in own + bare + others if name != sequences}


def runs_at_ends(flags: Flags, starts: Rows, stored: Rows) -> Rows:
    """[2, rows]: how many consecutive frames are flagged at the start of each row, and at its end."""
    others, ends = np.concatenate([[-1], np.flatnonzero(~flags), [len(flags)]]), starts + stored
    runs = [others[others.searchsorted(starts)] - starts, ends - 1 - others[others.searchsorted(ends) - 1]]
    return np.asarray(np.minimum(runs, stored))


def inside(runs: Rows, stored: Rows) -> tuple[Rows, Rows]:
    """How many frames each row skips to get past its first run, and how many it has before its last."""
    return runs[0], np.maximum(stored - runs.sum(axis=0), 0)


def _find_filler(level: NDArray[Any], starts: Rows, stored: Rows) -> float:
    """0, unless rows of one size often end in another constant, such as -1 or a spectrogram's floor.

    `level` is the value of each frame that has only one.
    """
    starts, stored = starts[stored > 0], stored[stored > 0]
    if not len(stored) or np.ptp(stored):
        return 0.0
    flat = runs_at_ends(np.isfinite(level), starts, stored)
    last, is_longer_at_start = starts + stored - 1, flat[0] > flat[1]  # named, since mypy is slow on them nested
    ends = np.where(is_longer_at_start, starts, last)
    # A row that is constant throughout shows nothing to be padding.
    varies = flat[0] < stored
    at_ends = level[ends[varies]]
    values, counts = np.unique(at_ends[np.isfinite(at_ends)], return_counts=True)
    return float(values[counts.argmax()]) if counts.max(initial=0) >= max(2, _FILLED * len(stored)) else 0.0


class SequenceEnds:
    """The runs of zero, NaN, constant and repeated frames at both ends of each row, from which padding is told.

    Row r has `stored[r]` frames from `starts[r]` on, counted through all `blocks` of [frames, features].
    A frame that holds only the `filler` counts as zero. Without one, it is found from the rows.
    """

    def __init__(self, blocks: Iterable[NDArray[Any]], starts: Rows, stored: Rows, filler: float | None = None) -> None:
        kinds, levels, previous = [], [], np.nan
        for block in blocks:
            repeats = np.append((block[0] == previous).all(), (block[1:] == block[:-1]).all(axis=1))
            flat = (block == block[:, :1]).all(axis=1)
            kinds.append([~np.isfinite(block).any(axis=1), flat, repeats])
            levels.append(np.where(flat & ((block.shape[1] > 1) | (block[:, 0] == 0)), block[:, 0], np.nan))
            previous = block[-1]
        (unknown, flat, repeats), level = np.concatenate(kinds, axis=1), np.concatenate(levels)
        self.filler = _find_filler(level, starts, stored) if filler is None else filler
        zero = level == self.filler
        before = np.append(0, np.cumsum(zero))
        self.stored, self._zeros = stored, before[starts + stored] - before[starts]
        self.zero, self._unknown, self._blank, self._flat = (
            runs_at_ends(flags, starts, stored) for flags in (zero, unknown, zero | unknown, flat)
        )
        self._equal = 1 + np.stack([runs_at_ends(np.roll(repeats, end - 1), starts, stored)[end] for end in (0, 1)])

    def zero_padded(self) -> Flags:
        """Whether zeros are padding at the start, and at the end. They are, unless the data itself is sparse."""
        mixed = self._zeros < self.stored
        stored, runs, zeros = self.stored[mixed], self.zero[:, mixed], self._zeros[mixed].sum()
        # The two frames next to the runs can't be zero, so they don't count.
        inner_zeros = zeros - runs.sum()
        inner = inner_zeros / max(np.maximum(stored - runs.sum(axis=0) - 2, 0).sum(), 1)
        totals, unknown = runs.sum(axis=1), self._unknown[:, self._unknown[0] < self.stored].sum()
        padded = totals >= _MINOR_SHARE * max(*totals, unknown)
        if inner >= _SPARSE:
            # Events and silences are at an end about as often as in between, and as long at one end as at the other.
            more_often = np.count_nonzero(runs, axis=1) > 2 * inner * len(stored) + np.sqrt(len(stored)) / 2
            chance = 3 * np.std(runs[0] - runs[1]) * np.sqrt(len(stored))  # a paired z-test, which needs many rows
            longer = totals - totals[::-1] > min(chance, inner_zeros)
            padded &= more_often | longer
        return np.asarray(padded)

    def lengths_count_frames(self, lengths: Lengths, are_own: bool) -> bool:
        """A column of lengths may count seconds, samples or, unless they `are_own`, another modality's frames."""
        known = (lengths >= 0) & (self.stored > 0)
        if not known.any() or (lengths[known] != np.floor(lengths[known])).any():
            return False
        excess, blank = self._excess(lengths), np.minimum(self._blank.sum(axis=0), self.stored)
        leave_no_blanks = ((blank <= excess) | (excess > 0) & (self._blank == excess).any(axis=0))[known].mean() >= 0.5
        one_size = np.ptp(self.stored[known]) == 0
        if not (cut := known & (excess > 0)).any():
            return bool((lengths == self.stored)[known].mean() >= 0.5 and (not one_size or are_own & leave_no_blanks))
        # Any single frame is one frame repeated, so cuts of one frame alone prove nothing.
        cut_filler = (blank == excess) | (self._padding_evidence(excess).max(axis=0) > int(excess.max() == 1))
        if cut_filler[cut].mean() >= 0.95:
            return bool(are_own or leave_no_blanks)
        # An encoder's outputs at padded places look like any others.
        size = self.stored.max()
        return bool(are_own and one_size and lengths[known].max() > size / 2 and (blank[cut] > 0).mean() < 0.5)

    def kept(self, lengths: Lengths | None, zero_padded: Flags) -> tuple[Rows, Rows]:
        """How many frames each row skips, and how many it then keeps: by its length if it has one, else by blanks."""
        skipped, kept = inside(np.where(zero_padded[:, None], self._blank, self._unknown), self.stored)
        if lengths is None:
            return skipped, kept
        excess, known = self._excess(lengths), lengths >= 0
        votes = np.sign(np.subtract(*self._padding_evidence(excess)))
        comes_first = np.where(votes, votes, votes.sum()) > 0
        first = np.where(self._blank.sum(axis=0) == excess, self._blank[0], excess * comes_first)
        return np.where(known, first, skipped), np.where(known, self.stored - excess, kept)

    def _excess(self, lengths: Lengths) -> Rows:
        """The frames stored beyond each row's length. A sequence that was truncated may have kept its old length."""
        return np.where(lengths >= 0, np.maximum(self.stored - lengths, 0), 0).astype(np.int64)

    def _padding_evidence(self, excess: Rows) -> Rows:
        """[2, rows]: how much the excess frames at the start, and at the end, look like padding.

        3: all zero or NaN. 2: all one value. 1: one frame repeated. 0: none of these.
        """
        return np.where(self._blank >= excess, 3, (self._equal >= excess) * (1 + (self._flat >= excess)))
