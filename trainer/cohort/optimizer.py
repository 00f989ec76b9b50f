"""AdamW over a stack's flat buffers, with a learning rate, a weight decay and a step count for each member."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from flocktune.trainer.batches.device_table import send
from flocktune.trainer.compute.products import Operation
from flocktune.trainer.settings import TrainingSettings

# torch.optim.AdamW(fused=True) calls this kernel too. Importing torch.optim would add seconds to a worker's start.
_adamw = partial(torch._fused_adamw_, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False)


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


class StackedAdamW:
    """For one line-up of members, who sit in the first slots of `state`."""

    def __init__(
        self, state: StackState, gradients: Tensor, members: Sequence[TrainingSettings], together: bool
    ) -> None:
        """`together` suits a GPU, which one member's row can't fill. A CPU is faster a row at a time, in one pass."""
        self._state, self._members = state, members
        buffers = (state.parameters, gradients, state.first_moments, state.second_moments, state.steps[:, 0])
        self._rows = [buffer[: len(members)].unbind() for buffer in buffers]
        self._directions = torch.zeros_like(gradients[: len(members)]) if together else None

    def updates(self, count: int) -> list[Operation]:
        """One step of the first `count` members. The others stay exactly as they were."""
        parameters, *moving, steps = (list(rows[:count]) for rows in self._rows)
        members = self._members[:count]
        operations: list[Operation] = [partial(self._state.steps[:count].add_, 1)]
        if self._directions is None:
            for member, *tensors, step in zip(members, parameters, *moving, steps, strict=True):
                rates = {"lr": member.learning_rate, "weight_decay": member.weight_decay}
                operations.append(partial(_adamw, *([tensor] for tensor in tensors), [], [step], **rates))
            return operations

        # The kernel takes one rate for all. With a rate and a decay of 1 it wipes its "parameters" and leaves in
        # them the bare Adam direction, which each member then follows at its own rate.
        directions, stacked = self._directions[:count], self._state.parameters[:count]
        settings = [[member.learning_rate, 1 - member.learning_rate * member.weight_decay] for member in members]
        learning_rates, decays = send(torch.tensor(settings), stacked.device).split(1, dim=1)
        operations.append(partial(_adamw, list(directions), *moving, [], steps, lr=1.0, weight_decay=1.0))
        if any(member.weight_decay for member in members):
            operations.append(partial(stacked.mul_, decays))
        return [*operations, partial(stacked.addcmul_, directions, learning_rates)]
