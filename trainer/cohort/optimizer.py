"""Adam and AdamW, over a stack's flat buffers or a module's parameters. Each member has its own rate and decay."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from flocktune.trainer.batches.device_table import to_device
from flocktune.trainer.cohort.member import Member
from flocktune.trainer.compute.kernel_tape import columns_by_group
from flocktune.trainer.compute.layout import ParameterLayout
from flocktune.trainer.compute.products import Operation, member_products, product
from flocktune.trainer.compute.tape import DeferredGradients, aligned_zeros, with_zero_columns

_BETA2, _EPSILON = 0.999, 1e-8
# A gradient summed over more rows is computed faster by cuBLAS than inside the optimizer's kernel.
_MOST_ROWS_TO_FUSE = 64
# The kernels that torch.optim calls with fused=True.
_KERNELS = {
    name: partial(kernel, beta2=_BETA2, eps=_EPSILON, amsgrad=False, maximize=False)
    for name, kernel in (("adamw", torch._fused_adamw_), ("adam", torch._fused_adam_))
}


def _update_of(member: Member) -> Callable[..., None]:
    training = member.job.training
    kernel = partial(_KERNELS[training.optimizer], weight_decay=training.weight_decay, beta1=training.beta1)
    return lambda *tensors: kernel(*tensors, lr=member.learning_rate)


class ModuleOptimizer:
    """torch.optim would import torch._dynamo (1.4 s and 68 MiB a worker), and add a quarter to a small MLP's step."""

    def __init__(self, parameters: Iterable[Tensor], member: Member) -> None:
        self._update = _update_of(member)
        # With each parameter its two moments and its count of steps.
        self._slots = [
            (one, torch.zeros_like(one), torch.zeros_like(one), torch.zeros((), device=one.device))
            for one in parameters
            if one.requires_grad
        ]

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}": tensor
            for index, (_, *tensors) in enumerate(self._slots)
            for name, tensor in zip(("first_moments", "second_moments", "steps"), tensors, strict=True)
        }

    def step(self) -> None:
        """Updates the parameters that have a gradient, and clears it."""
        reached = [slot for slot in self._slots if slot[0].grad is not None]
        parameters, first, second, steps = map(list, zip(*reached, strict=True))
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            self._update(parameters, [one.grad for one in parameters], first, second, [], steps)
        for one in parameters:
            one.grad = None


@dataclass(frozen=True)
class StackState:
    """All that training changes, a row for each slot of the stack."""

    parameters: Tensor
    first_moments: Tensor
    second_moments: Tensor
    steps: Tensor

    @classmethod
    def zeros(cls, slots: int, size: int, device: torch.device) -> StackState:
        steps = torch.zeros(slots, 1, device=device)
        parameters, first_moments, second_moments = (aligned_zeros(steps, slots, size) for _ in range(3))
        return cls(parameters, first_moments, second_moments, steps)

    def row(self, slot: int) -> dict[str, Tensor]:
        return {name: tensor[slot] for name, tensor in vars(self).items()}

    def write(self, slot: int, values: dict[str, Tensor]) -> None:
        """What `values` leaves out is zeroed."""
        for name, tensor in self.row(slot).items():
            if name in values:
                tensor.copy_(values[name])
            else:
                tensor.zero_()

    def swap(self, first: int, second: int) -> None:
        for tensor in vars(self).values():
            tensor[first], tensor[second] = tensor[second], tensor[first].clone()


def updates_by_member(
    state: StackState,
    gradients: Tensor,
    members: Sequence[Member | None],
    layout: ParameterLayout,
    deferred_gradients: DeferredGradients,
) -> list[Operation]:
    """One step of the members in the first slots, each in a single pass over its row. Suits a CPU.

    A slot whose member is None isn't updated.
    """
    moves = to_device(torch.tensor([[float(member is not None)] for member in members]), gradients.device)
    operations: list[Operation] = [partial(state.steps[: len(members)].add_, moves)]
    places = layout.places_without(deferred_gradients)
    deferred_products = {layer: member_products(*factors) for layer, factors in deferred_gradients.items()}
    for slot, member in enumerate(members):
        if member is None:
            continue
        adamw = _update_of(member)
        rows = [buffer[slot] for buffer in (state.parameters, gradients, state.first_moments, state.second_moments)]
        step = state.steps[slot, 0]
        if places:
            operations.append(
                partial(adamw, *([row[place] for place in places] for row in rows), [], [step] * len(places))
            )
        for layer, products in deferred_products.items():
            parameters, _, first, second = (row[layout.place(layer)] for row in rows)
            operations.append(partial(_update_deferred, adamw, parameters, products[slot], first, second, step))
    return operations


def _update_deferred(
    adamw: Callable[..., None],
    parameters: Tensor,
    gradient: Callable[[], Tensor],
    first: Tensor,
    second: Tensor,
    step: Tensor,
) -> None:
    adamw([parameters], [gradient().view(-1)], [first], [second], [], [step])


def rates_of(member: Member) -> list[float]:
    """In this epoch: its learning rate, the factor of its weight decay, and its L2 penalty."""
    rate, training = member.learning_rate, member.job.training
    if training.optimizer == "adam":
        return [rate, 1.0, training.weight_decay]
    return [rate, 1 - rate * training.weight_decay, 0.0]


def joint_update(
    state: StackState,
    gradients: Tensor,
    rates: Tensor,
    beta1: float,
    layout: ParameterLayout,
    deferred_gradients: DeferredGradients,
    row_weights: Tensor,
) -> list[Operation]:
    """The same step in Triton kernels, each for all the members. `rates` holds each member's `rates_of`.

    A member whose row weights are zero isn't updated, so one CUDA graph serves every step, and is safe to capture.
    """
    from flocktune.trainer.cohort.adam_kernel import step_from_gradients, step_from_product

    count = len(row_weights)
    logarithms = to_device(torch.tensor([math.log(max(beta, 1e-30)) for beta in (beta1, _BETA2)]), gradients.device)
    steps, moves, corrections = state.steps[:count], gradients.new_empty(count, 1), gradients.new_empty(count, 2)
    rule = rates, corrections, moves, (1.0 - beta1, 1.0 - _BETA2, _EPSILON)
    operations: list[Operation] = [
        partial(torch.sign, row_weights[:, 0], out=moves),
        partial(steps.add_, moves),
        partial(torch.mul, steps, logarithms, out=corrections),
        corrections.expm1_,  # because 1 - β^step loses its digits in the first steps
    ]
    buffers = [each[:count] for each in (state.parameters, state.first_moments, state.second_moments)]

    def step_at(place: slice) -> Operation:
        return step_from_gradients(tuple(each[:, place] for each in buffers), gradients[:count, place], rule)

    operations += map(step_at, layout.places_without(deferred_gradients))
    layers, padded = [layout.views(each) for each in buffers], layout.padded_views(gradients[:count])
    for name, (left, right) in deferred_gradients.items():
        if left.dim() == 3 and left.shape[2] > _MOST_ROWS_TO_FUSE:
            # The spare rows overwrite the start of the next layer's gradient, which is used up or yet to be computed.
            inputs = with_zero_columns(left.mT, padded[name].shape[1])
            operations += [product(inputs.mT, right, padded[name]), step_at(layout.place(name))]
            continue
        # One group is added before the transposition, or its stride is odd and Triton loads single values.
        factors = (left, right) if left.dim() == 4 else (left.mT.unsqueeze(1).mT, right.unsqueeze(1))
        grouped = tuple(columns_by_group(factors[0].shape[1], each[name]) for each in layers)
        operations.append(step_from_product(grouped, *factors, rule))
    return operations
