# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Adam or AdamW steps of a whole stack, each in a single pass over GPU memory.

`state` is the parameters and both moments. A `Rule` holds, for each member: its learning rate, the factor of its weight
decay and its L2 penalty; β^step - 1 for each β; and 1 if this step updates it, else 0. Last come 1 - β for each, and ε.
"""

from functools import partial

import triton
import triton.language as tl
from torch import Tensor

from flocktune.trainer.compute.product_kernel import matrix_of, own_tile, places_of, tile_of_product, tiled
from flocktune.trainer.compute.products import Operation

Rule = tuple[Tensor, Tensor, Tensor, tuple[float, float, float]]

_BLOCK = 2048
_TILE = 16, 32, 128


def step_from_gradients(state: tuple[Tensor, ...], gradients: Tensor, rule: Rule) -> Operation:
    """All are [members, size], with the same strides."""
    members, size = gradients.shape
    kernel = _from_gradients[triton.cdiv(size, _BLOCK), members]
    return partial(kernel, state, gradients, gradients.stride(0), size, rule, _BLOCK, num_warps=8)


def step_from_product(state: tuple[Tensor, ...], left: Tensor, right: Tensor, rule: Rule) -> Operation:
    """For a layer [members, groups, inputs + 1, outputs] whose gradient, left @ right, then never reaches memory."""
    kernel = tiled(_from_product, state[0], left.shape[3], _TILE)
    return partial(kernel, state, left, right, state[0].stride(), left.stride(), right.stride(), rule, num_stages=1)


@triton.jit
def _from_gradients(state, gradients, stride, size, rule, block: tl.constexpr):
    columns = tl.program_id(0) * block + tl.arange(0, block)
    at, inside = tl.program_id(1).to(tl.int64) * stride + columns, columns < size
    _step(state, at, inside, tl.load(gradients + at, inside), rule)


@triton.jit
def _from_product(state, left, right, strides, left_strides, right_strides, rule, sizes, blocks: tl.constexpr):
    group, rows, columns = own_tile(sizes, blocks)
    left, right = matrix_of(left, left_strides, group), matrix_of(right, right_strides, group)
    padded = tl.cdiv(sizes[0], 4) * 4, sizes[1], sizes[2]  # into the inputs' zero columns, so that loads are wide
    # Never TF32: the step waits for memory, and tensor cores would only take registers from it.
    gradient = tile_of_product(left, right, left_strides, right_strides, rows, columns, padded, blocks, False)
    at, inside = places_of(matrix_of(0, strides, group), strides, rows, columns, sizes[0], sizes[2])
    _step(state, at, inside, gradient, rule)


@triton.jit
def _step(state, at, inside, gradient, rule):
    rates, corrections, constants = rule[0] + 3 * tl.program_id(1), rule[1] + 2 * tl.program_id(1), rule[3]
    moves, value = tl.load(rule[2] + tl.program_id(1)) > 0, tl.load(state[0] + at, inside)
    first, second = tl.load(state[1] + at, inside), tl.load(state[2] + at, inside)
    gradient += tl.load(rates + 2) * value
    first += constants[0] * (gradient - first)
    second += constants[1] * (gradient * gradient - second)
    scale = tl.sqrt(second / -tl.load(corrections + 1)) + constants[2]
    value = value * tl.load(rates + 1) + tl.load(rates) / tl.load(corrections) * first / scale
    if moves:
        tl.store(state[0] + at, value, inside)
        tl.store(state[1] + at, first, inside)
        tl.store(state[2] + at, second, inside)
