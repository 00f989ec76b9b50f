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
    if out.device.type == "cpu":
        rows, inner, columns = *left.shape[1:], right.shape[2]
        multiplications = rows * inner * columns
        # NumPy's BLAS first repacks a transposed operand, which a few rows don't repay.
        if multiplications <= _SMALL and (rows >= 16 or right.stride(2) == 1):
            return partial(np.matmul, left.numpy(), right.numpy(), out.numpy())
        if multiplications >= _LARGE and _ONEDNN_PAYS:
            return partial(_onednn_products, list(zip(left, right.mT, out, strict=True)))
    return partial(torch.bmm, left, right, out=out)


def _onednn_products(members: list[tuple[Tensor, Tensor, Tensor]]) -> None:
    for left, right_transposed, out in members:
        dense = right_transposed if right_transposed.T.is_contiguous() else right_transposed.contiguous()
        out.copy_(torch.ops.mkldnn._linear_pointwise.default(left, dense, None, "none", [], ""))
