"""Adam and AdamW, over a stack's flat buffers or a module's parameters. Each member has its own rate and decay."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from flocktune.trainer.batches.device_table import send
from flocktune.trainer.compute.layout import ParameterLayout
from flocktune.trainer.compute.products import Operation
from flocktune.trainer.compute.tape import LateGradients
from flocktune.trainer.settings import TrainingSettings

# torch.optim calls these kernels too, with fused=True. Importing it would add seconds to a worker's start.
_KERNELS = {
    name: partial(kernel, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False)
    for name, kernel in (("adamw", torch._fused_adamw_), ("adam", torch._fused_adam_))
}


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


def joint_update(
    state: StackState, gradients: Tensor, members: Sequence[TrainingSettings], directions: Tensor
) -> list[Operation]:
    """The same step in a few calls for all. Suits a GPU, which one member's row can't fill.

    The members agree in their optimizer and its β1.

    The kernel takes one rate for all. With a rate and a decay of 1 it wipes its "parameters", here the finite scratch
    `directions`, and leaves in them the bare Adam direction, which each member then follows at its own rate.
    """
    count = len(members)
    parameters, directions, steps = state.parameters[:count], directions[:count], state.steps[:count, 0]
    rows = [list(buffer[:count]) for buffer in (directions, gradients, state.first_moments, state.second_moments)]
    settings = [[one.learning_rate, 1 - one.learning_rate * one.weight_decay, one.weight_decay] for one in members]
    learning_rates, decays, penalties = send(torch.tensor(settings), parameters.device).split(1, dim=1)
    operations: list[Operation] = [
        partial(steps.add_, 1),
        partial(_KERNELS["adamw"], *rows, [], list(steps), lr=1.0, weight_decay=1.0, beta1=members[0].beta1),
    ]
    if any(member.weight_decay for member in members):
        if members[0].optimizer == "adam":
            operations.insert(0, partial(gradients[:count].addcmul_, parameters, penalties))
        else:
            operations.append(partial(parameters.mul_, decays))
    return [*operations, partial(parameters.addcmul_, directions, learning_rates)]
