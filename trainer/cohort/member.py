"""One job's progress, and the rule that stops it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from flocktune.trainer.data.table import Rows
from flocktune.trainer.jobs import TrainingJob


@dataclass(frozen=True)
class FoldRows:
    fitted: Rows
    held_out: Rows
    held_out_labels: Rows
    scaling: int  # its index in the Feed


@dataclass(eq=False)
class Member:
    job: TrainingJob  # with its newest checkpoint, from which it restarts if its stack runs out of memory
    ticket: int  # its place in the order of arrival
    rows: FoldRows
    curve: list[float] = field(default_factory=list)
    best_epoch: int = 0
    # A fold job is scored on its held-out rows, so it keeps their predictions and has no need of its best weights.
    best_log_probabilities: NDArray[np.float32] | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0
    checkpointed_at: float = field(default_factory=time.monotonic)

    def end_epoch(self, log_probabilities: NDArray[np.float32], weights: Callable[[], dict[str, Tensor]]) -> None:
        labels = self.rows.held_out_labels
        loss = -float(log_probabilities[np.arange(len(labels)), labels].sum(dtype=np.float64)) / len(labels)
        self.curve.append(loss)
        if self.best_epoch == 0 or loss < self.curve[self.best_epoch - 1]:
            self.best_epoch = len(self.curve)
            self.best_log_probabilities = log_probabilities[: len(labels)].copy()
            if self.job.fold is None:
                self.best_weights = {name: tensor.clone() for name, tensor in weights().items()}

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.curve[-1])

    @property
    def stopped(self) -> bool:
        epochs, training = len(self.curve), self.job.training
        return epochs >= training.max_epochs or epochs - self.best_epoch >= training.patience
