"""AdamW over a stack's flat buffers, with a learning rate, a weight decay and a step count for each member."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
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
            tensor.copy_(values[name]) if name in values else tensor.zero_()


class StackedAdamW:
    """For one line-up of members, who sit in the first slots of `state`."""

    def __init__(
        self, state: StackState, gradients: Tensor, members: Sequence[TrainingSettings], together: bool
    ) -> None:
        """`together` suits a GPU, which one member's row can't fill. A CPU is faster a row at a time, in one pass."""
        count = len(members)
        self._parameters, self._steps = state.parameters[:count], state.steps[:count]
        rows = [
            list(tensor[:count]) for tensor in (state.parameters, gradients, state.first_moments, state.second_moments)
        ]
        steps = list(self._steps[:, 0])
        self._counters = steps
        self._updates: list[Operation] = [
            partial(
                _adamw,
                *([part[slot]] for part in rows),
                [],
                [steps[slot]],
                lr=member.learning_rate,
                weight_decay=member.weight_decay,
            )
            for slot, member in enumerate(members)
        ]
        self._joint_update = self._join(rows[1:], steps, members) if together else self._updates

    def step(self, active: Sequence[int] | None) -> None:
        """Updates the members in the `active` slots (None: all), and leaves the others exactly as they were."""
        if active is None:
            self._steps.add_(1)
            updates = self._joint_update
        else:
            torch._foreach_add_([self._counters[slot] for slot in active], 1)
            updates = [self._updates[slot] for slot in active]
        for update in updates:
            update()

    def _join(
        self, rows: list[list[Tensor]], steps: list[Tensor], members: Sequence[TrainingSettings]
    ) -> list[Operation]:
        # The kernel takes one rate for all. With a rate and a decay of 1 it wipes its "parameters" and leaves in
        # them the bare Adam direction, which each member then follows at its own rate.
        directions = torch.zeros_like(self._parameters)
        settings = np.array([[one.learning_rate, 1 - one.learning_rate * one.weight_decay] for one in members])
        rates, decays = send(settings.astype(np.float32), directions.device).split(1, dim=1)
        decay = [partial(self._parameters.mul_, decays)] if any(one.weight_decay for one in members) else []
        return [
            partial(_adamw, list(directions), *rows, [], steps, lr=1.0, weight_decay=1.0),
            *decay,
            partial(self._parameters.addcmul_, directions, rates),
        ]
