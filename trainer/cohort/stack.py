"""Members of one shape, trained as one model."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flocktune.trainer.batches.device_table import send
from flocktune.trainer.batches.feed import Feed, in_batches
from flocktune.trainer.cohort.member import Member
from flocktune.trainer.cohort.optimizer import StackedAdamW, StackState
from flocktune.trainer.cohort.passes import Predictor, TrainingPass
from flocktune.trainer.cohort.randomness import EpochDraws, draw_epoch, generator
from flocktune.trainer.models.network import Network


class Stack:
    """Members fill the first slots of the buffers, so a smaller line-up is a view and computes nothing spare."""

    def __init__(self, network: Network, feed: Feed, batch_rows: int, prediction_rows: int) -> None:
        self.network = network
        self.members: list[Member] = []
        self._feed, self._batch_rows, self._prediction_rows = feed, batch_rows, prediction_rows
        self.state = StackState.zeros(0, network.layout.size, feed.device)
        self._gradients = self._constants = torch.zeros(0, 0)
        self._recorded_for = 0  # the number of members in `_passes` and `_predictor`
        self._passes: dict[int, TrainingPass] = {}
        self._predictor: Predictor | None = None

    def reserve(self, slots: int) -> None:
        if slots <= len(self.state.parameters):
            return
        self._forget_recordings()
        self._gradients = torch.zeros(0, 0)
        grown = StackState.zeros(slots, self.network.layout.size, self._feed.device)
        for slot in range(len(self.members)):
            grown.write(slot, self.state.row(slot))
        self.state = grown
        self._gradients = torch.zeros_like(grown.parameters)

    def seat(self, member: Member, saved: dict[str, Tensor] | None) -> None:
        """`saved` is a row of StackState from a checkpoint; None starts the member from its seed."""
        values = saved or {"parameters": self.network.layout.initial(generator(member.job.seed, 0))}
        self.state.write(len(self.members), values)
        self.members.append(member)
        self._line_up_changed()

    def remove(self, member: Member) -> None:
        slot, last = self.members.index(member), self.members.pop()
        if last is not member:
            self.members[slot] = last
            self.state.write(slot, self.state.row(len(self.members)))
        self._line_up_changed()

    def run_epoch(self) -> None:
        optimizer = self._optimizer
        draws = [self._draw(member) for member in self.members]
        scalings = [member.rows.scaling for member in self.members]
        rows = in_batches([draw.order for draw in draws], self._batch_rows)
        levels, load = self._feed.plan(rows, scalings)
        windows, mask_starts = self._dropout_windows(draws, len(rows))
        weighted_pass = None
        for step, (level, (new_weights, row_weights, active)) in enumerate(zip(levels, self._schedule, strict=True)):
            training = self._passes.get(level) or self._record(level)
            load(step, training.batch)
            torch.index_select(windows, 0, mask_starts[step], out=training.masks)
            if new_weights or training is not weighted_pass:
                training.row_weights.copy_(row_weights)
                weighted_pass = training
            training.run()
            optimizer.step(active)

        assert self._predictor is not None
        held_out = [member.rows.held_out for member in self.members]
        log_probabilities = self._predictor.log_probabilities(held_out, scalings).numpy()  # the epoch's one wait
        for member, own, parameters in zip(self.members, log_probabilities, self.state.parameters, strict=False):
            member.end_epoch(own, parameters)

    def _draw(self, member: Member) -> EpochDraws:
        job, network = member.job, self.network
        epoch = len(member.curve) + 1
        return draw_epoch(job.seed, epoch, member.rows.fitted, job.model.dropout, network.dropout_layers, network.width)

    def _dropout_windows(self, draws: list[EpochDraws], steps: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Every window of the members' strips laid end to end, and for each step those that make its masks."""
        layers, members = self.network.dropout_layers, len(draws)
        starts = np.zeros((layers, members, steps * self._batch_rows), np.int32)
        for slot, draw in enumerate(draws):
            np.add(draw.starts, slot * len(draw.strip), out=starts[:, slot, : len(draw.order)])
        by_step = starts.reshape(layers * members, steps, -1).swapaxes(0, 1).reshape(steps, -1)
        strips = send(np.concatenate([draw.strip for draw in draws]), self._feed.device)
        return strips.unfold(0, self.network.width, 1), send(by_step, self._feed.device).unbind()

    @cached_property
    def _schedule(self) -> list[tuple[bool, Tensor, list[int] | None]]:
        """For each step: whether its row weights are new, the weights, and the slots that take it (None: all).

        A member's last batch may be short, and a member whose fold is smaller sits out the last steps.
        """
        size = self._batch_rows
        totals = np.array([len(member.rows.fitted) for member in self.members])
        counts: NDArray[np.int64] = np.clip(totals - np.arange(0, totals.max(), size)[:, None], 0, size)
        weights = (np.arange(size) < counts[..., None]) / np.maximum(counts[..., None], 1)
        changes = np.diff(counts, axis=0, prepend=-1).any(axis=1).tolist()
        active = [None if step.all() else np.flatnonzero(step).tolist() for step in counts]
        return list(zip(changes, send(weights.astype(np.float32)[..., None], self._feed.device), active, strict=True))

    @cached_property
    def _optimizer(self) -> StackedAdamW:
        """Made at a line-up's first epoch, when the recordings are brought up to date with it too."""
        count = len(self.members)
        constants = torch.tensor([self.network.constants(member.job.model) for member in self.members])
        if count != self._recorded_for:
            self._forget_recordings()
            self._constants = torch.empty_like(constants, device=self._feed.device)
            parameters = self.state.parameters[:count]
            self._predictor = Predictor(self.network, self._feed, parameters, self._constants, self._prediction_rows)
            self._recorded_for = count
        self._constants.copy_(constants)
        settings = [member.job.training for member in self.members]
        return StackedAdamW(self.state, self._gradients, settings, together=self._gradients.is_cuda)

    def _record(self, level: int) -> TrainingPass:
        parameters, gradients = self.state.parameters[: len(self.members)], self._gradients[: len(self.members)]
        self._passes[level] = TrainingPass(
            self.network, self._feed, parameters, gradients, self._constants, self._batch_rows, level
        )
        return self._passes[level]

    def _line_up_changed(self) -> None:
        for name in ("_schedule", "_optimizer"):
            vars(self).pop(name, None)

    def _forget_recordings(self) -> None:
        self._passes, self._predictor, self._recorded_for = {}, None, 0
        self._line_up_changed()
