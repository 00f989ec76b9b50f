"""One Adam or AdamW step of a whole stack in a single pass over GPU memory. Triton comes with torch's CUDA builds."""

import math

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

_BLOCK = 2048


def step_stack(buffers: list[Tensor], steps: Tensor, rates: Tensor, betas: tuple[float, float], epsilon: float) -> None:
    """`buffers` are parameters, gradients and both moments, each [members, size]. `steps` count this one already.

    A member's `rates` are its learning rate, the factor of its weight decay, and its L2 penalty.
    """
    members, size = buffers[0].shape
    logarithms = (math.log(max(beta, 1e-30)) for beta in betas)
    _kernel[triton.cdiv(size, _BLOCK), members](
        *buffers, steps, rates, size, *(1 - beta for beta in betas), *logarithms, epsilon, block=_BLOCK, num_warps=8
    )


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(  # type: ignore[no-untyped-def]
    parameters, gradients, firsts, seconds, steps, rates, size, gain1, gain2, log1, log2, epsilon, block: tl.constexpr
):
    member = tl.program_id(1)
    columns = tl.program_id(0) * block + tl.arange(0, block)
    inside, at = columns < size, member.to(tl.int64) * size + columns
    step, rate = tl.load(steps + member), tl.load(rates + 3 * member)
    value = tl.load(parameters + at, inside)
    gradient = tl.load(gradients + at, inside) + tl.load(rates + 3 * member + 2) * value
    first, second = tl.load(firsts + at, inside), tl.load(seconds + at, inside)
    first += gain1 * (gradient - first)
    second += gain2 * (gradient * gradient - second)
    # expm1, because 1 - β^step loses its digits in the first steps.
    scale = tl.sqrt(second / -libdevice.expm1(step * log2)) + epsilon
    value = value * tl.load(rates + 3 * member + 1) + rate / libdevice.expm1(step * log1) * first / scale
    tl.store(parameters + at, value, inside)
    tl.store(firsts + at, first, inside)
    tl.store(seconds + at, second, inside)
