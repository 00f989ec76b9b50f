# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Attention weights averaged over the queries, and their gradients, with no score ever written to memory.

A program takes one head of one row, and holds all its keys. Queries and keys are [members, rows, frames, heads * size],
weights [members, rows, heads, keys], and lengths [members, rows, 1].
"""

from functools import partial

import triton
import triton.language as tl
from torch import Tensor

from flocktune.trainer.compute.product_kernel import SMALLEST_BLOCK, block_for, load_tile, matrix_of, store_tile
from flocktune.trainer.compute.products import Operation

# Three TF32 products that are together as exact as float32. torch's own attention kernel does the same.
_PRECISION = tl.constexpr("tf32x3")


def pooled_weights(
    queries: Tensor, keys: Tensor, lengths: tuple[Tensor, Tensor], weights: Tensor, gradients: tuple[Tensor, ...] = ()
) -> Operation:
    """Writes `weights`. Given `gradients`, it reads `weights` as their gradient, and writes the queries' and keys'."""
    members, rows, heads, key_count = weights.shape
    size = keys.shape[3] // heads
    blocks = SMALLEST_BLOCK, block_for(key_count), block_for(size)
    tensors = queries, keys, *lengths, weights, *gradients
    warps = max(1, blocks[1] * blocks[2] // 1024)
    return partial(
        _attend[rows * heads, members],
        tensors,
        tuple(tensor.stride() for tensor in tensors),
        heads, queries.shape[2], key_count, size, size**-0.5,
        blocks=tuple(map(tl.constexpr, blocks)), backward=bool(gradients), num_warps=warps, num_stages=1,
    )  # fmt: skip


@triton.jit
def _attend(tensors, strides, heads, query_count, key_count, size, scale, blocks: tl.constexpr, backward: tl.constexpr):
    row, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    frames, units, end = tl.arange(0, blocks[1]), head * size + tl.arange(0, blocks[2]), (head + 1) * size
    keys = load_tile(matrix_of(tensors[1], strides[1], row), strides[1], frames, units, key_count, end)
    query_length = tl.load(matrix_of(tensors[2], strides[2], row))
    key_length = tl.load(matrix_of(tensors[3], strides[3], row))
    weights, only_head = matrix_of(tensors[4], strides[4], row), head + tl.arange(0, 1)
    if backward:
        gradient = load_tile(weights, strides[4], only_head, frames, heads, key_count)
        total = tl.zeros((blocks[1], blocks[2]), tl.float32)
    else:
        total = tl.zeros((1, blocks[1]), tl.float32)

    for start in range(0, query_count, blocks[0]):
        indices = start + tl.arange(0, blocks[0])
        queries = load_tile(matrix_of(tensors[0], strides[0], row), strides[0], indices, units, query_count, end)
        scores = tl.dot(queries, tl.trans(keys), input_precision=_PRECISION) * scale
        scores = tl.where(frames[None, :] < key_length, scores, -1e30)  # finite, for a sequence that is missing
        powers = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
        softmax = powers / tl.sum(powers, 1, keep_dims=True)
        shares = tl.where(indices[:, None] < query_length, softmax / tl.maximum(query_length, 1.0), 0.0)
        if backward:
            slopes = shares * (gradient - tl.sum(softmax * gradient, 1, keep_dims=True)) * scale
            to_queries = tl.dot(slopes, keys, input_precision=_PRECISION)
            store_tile(matrix_of(tensors[5], strides[5], row), strides[5], indices, units, query_count, end, to_queries)
            total += tl.dot(tl.trans(slopes), queries, input_precision=_PRECISION)
        else:
            total += tl.sum(shares, 0, keep_dims=True)

    if backward:
        store_tile(matrix_of(tensors[6], strides[6], row), strides[6], frames, units, key_count, end, total)
    else:
        store_tile(weights, strides[4], only_head, frames, heads, key_count, total)
