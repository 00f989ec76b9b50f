"""Stacked matrix products, each bound to the kernel that suits its size.

The choice rests on one member's shapes and never on a timing, so a job gets the same arithmetic in any stack.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

Operation = Callable[[], object]

# Up to this many multiplications NumPy's BLAS stays on the calling thread, and costs less a call than torch's.
_SMALL = 1 << 18
# From here on oneDNN repays its call and the copy of its result: it uses AVX-512 on any maker's CPU; MKL does not.
_LARGE = 3 << 18
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(left: Tensor, right: Tensor, out: Tensor) -> Operation:
    """An operation that sets out[m] = left[m] @ right[m] for each member m."""
    if members := member_products(left, right):
        return partial(_copy_each, list(zip(members, out, strict=True)))
    # NumPy's BLAS first repacks a transposed operand, which a few rows don't repay.
    if left.is_cpu and _multiplications(left, right) <= _SMALL and (left.shape[1] >= 16 or right.stride(2) == 1):
        return partial(np.matmul, left.numpy(), right.numpy(), out.numpy())
    return partial(torch.bmm, left, right, out=out)


def member_products(left: Tensor, right: Tensor) -> list[Callable[[], Tensor]]:
    """For each member a function that returns its product, where the best kernel allocates its result; else none."""
    if left.is_cpu and _ONEDNN_PAYS and _multiplications(left, right) >= _LARGE:
        return [partial(_onednn_product, *pair) for pair in zip(left, right.mT, strict=True)]
    return []


def _multiplications(left: Tensor, right: Tensor) -> int:
    return left.shape[1] * left.shape[2] * right.shape[2]


def _onednn_product(left: Tensor, right_transposed: Tensor) -> Tensor:
    dense = (
        right_transposed if right_transposed.stride() == (1, len(right_transposed)) else right_transposed.contiguous()
    )
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, dense, None, "none", [], "")
    return result


def _copy_each(members: list[tuple[Callable[[], Tensor], Tensor]]) -> None:
    for compute, out in members:
        out.copy_(compute())
