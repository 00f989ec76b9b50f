# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Looks up a batch's frames and standardizes them in a single pass over GPU memory."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


def fill_frames(
    out: Tensor, modality: tuple[Tensor, Tensor, Tensor], rows: Tensor, scaling: tuple[Tensor, Tensor], most: float
) -> None:
    """`out` is [members, rows * frames, features]. `modality` is the values, and each row's start and length."""
    members, count, features = out.shape
    frames = members * count // len(rows)
    _fill[count, members](out, out.stride(), *modality, rows, *scaling, frames, features, most, _BLOCK)


@triton.jit
def _fill(out, strides, values, starts, lengths, rows, means, factors, frames, features, most, block: tl.constexpr):
    place, member = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    row, frame = tl.load(rows + (member * tl.num_programs(0) + place) // frames), place % frames
    source, is_frame = values + (tl.load(starts + row) + frame) * features, frame < tl.load(lengths + row)
    for start in range(0, features, block):
        columns = start + tl.arange(0, block)
        inside, own = columns < features, member * features + columns
        # Not `inside & is_frame`, which Triton 3.9's interpreter makes an integer and then refuses as a mask.
        value = tl.load(source + columns, columns < tl.where(is_frame, features, 0))
        value = (value - tl.load(means + own, inside)) * tl.load(factors + own, inside)
        value = tl.where(is_frame & (value == value), tl.clamp(value, -most, most), 0.0)
        tl.store(out + member * strides[0] + place * strides[1] + columns, value, inside)
