"""Adam and AdamW, over a stack's flat buffers or a module's parameters. Each member has its own rate and decay."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from flocktune.trainer.batches.device_table import send
from flocktune.trainer.compute.layout import ParameterLayout
from flocktune.trainer.compute.products import Operation
from flocktune.trainer.compute.tape import LateGradients
from flocktune.trainer.settings import TrainingSettings

_BETA2, _EPSILON = 0.999, 1e-8
# torch.optim calls these kernels too, with fused=True. Importing it would add seconds to a worker's start.
_KERNELS = {
    name: partial(kernel, beta2=_BETA2, eps=_EPSILON, amsgrad=False, maximize=False)
    for name, kernel in (("adamw", torch._fused_adamw_), ("adam", torch._fused_adam_))
}

logger = logging.getLogger(__name__)


def _update_of(member: TrainingSettings) -> Callable[..., None]:
    kernel = _KERNELS[member.optimizer]
    return partial(kernel, lr=member.learning_rate, weight_decay=member.weight_decay, beta1=member.beta1)


class ModuleOptimizer:
    def __init__(self, parameters: Iterable[Tensor], settings: TrainingSettings) -> None:
        self._update = _update_of(settings)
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
        """Moves the parameters that have a gradient, and clears it."""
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
    def zeros(cls, slots: int, size: int, device: torch.device) -> "StackState":
        parameters, first_moments, second_moments = (torch.zeros(slots, size, device=device) for _ in range(3))
        return cls(parameters, first_moments, second_moments, torch.zeros(slots, 1, device=device))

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
    members: Sequence[TrainingSettings],
    layout: ParameterLayout,
    late_gradients: LateGradients,
) -> list[Operation]:
    """One step of the members in the first slots, each in a single pass over its row. Suits a CPU."""
    operations: list[Operation] = [partial(state.steps[: len(members)].add_, 1)]
    places = layout.places_without(late_gradients)
    for slot, member in enumerate(members):
        adamw = _update_of(member)
        rows = [buffer[slot] for buffer in (state.parameters, gradients, state.first_moments, state.second_moments)]
        step = state.steps[slot, 0]
        if places:
            operations.append(
                partial(adamw, *([row[place] for place in places] for row in rows), [], [step] * len(places))
            )
        for layer, products in late_gradients.items():
            parameters, _, first, second = (row[layout.place(layer)] for row in rows)
            operations.append(partial(_update_late, adamw, parameters, products[slot], first, second, step))
    return operations


def _update_late(
    adamw: Callable[..., None],
    parameters: Tensor,
    gradient: Callable[[], Tensor],
    first: Tensor,
    second: Tensor,
    step: Tensor,
) -> None:
    adamw([parameters], [gradient().view(-1)], [first], [second], [], [step])


def joint_update(state: StackState, gradients: Tensor, members: Sequence[TrainingSettings]) -> list[Operation] | None:
    """The same step in one kernel for all, which suits a GPU; None where that kernel can't run.

    The members agree in their optimizer and its β1.
    """
    if (step_stack := _stack_kernel(gradients.device)) is None:
        return None
    count = len(members)
    buffers = [each[:count] for each in (state.parameters, gradients, state.first_moments, state.second_moments)]
    rates = [
        [one.learning_rate, 1.0, one.weight_decay]
        if one.optimizer == "adam"
        else [one.learning_rate, 1 - one.learning_rate * one.weight_decay, 0.0]
        for one in members
    ]
    steps, on_device = state.steps[:count], send(torch.tensor(rates), gradients.device)
    return [
        partial(steps.add_, 1),
        partial(step_stack, buffers, steps, on_device, (members[0].beta1, _BETA2), _EPSILON),
    ]


@cache
def _stack_kernel(device: torch.device) -> Callable[..., None] | None:
    try:
        from flocktune.trainer.cohort.adam_kernel import step_stack

        *buffers, steps, rates = torch.ones(6, 1, 16, device=device)
        step_stack(buffers, steps, rates, (0.9, _BETA2), _EPSILON)
    except Exception as error:  # no Triton, say, or no C compiler for it
        logger.warning("The optimizer's GPU kernel can't be compiled, so members are updated one by one: %s", error)
        return None
    return step_stack
