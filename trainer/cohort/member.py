"""One job's progress, and the rule that stops it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from flocktune.trainer.batches.augmentation import Variants, draw_variants
from flocktune.trainer.catalog import model_entry
from flocktune.trainer.cohort.randomness import generator
from flocktune.trainer.data.table import ModalityShape, Rows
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
    # A fold job is scored on its held-out rows, so it keeps their predictions, and its weights only if asked to.
    best_log_probabilities: NDArray[np.float32] | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0
    checkpointed_at: float = field(default_factory=time.monotonic)
    _variants: Variants | None = None

    @property
    def learning_rate(self) -> float:
        """In the epoch that it is in."""
        return self.job.training.rate_in(len(self.curve) + 1)

    def variants(self, shapes: Sequence[ModalityShape]) -> Variants:
        if self._variants is None:
            training = self.job.training
            if model_entry(self.job.model.name).reads:  # the one modality that it reads must never be dropped
                training = replace(training, modality_dropout=0.0)
            self._variants = draw_variants(generator(self.job.seed, 0).spawn(1)[0], training, shapes)
        return self._variants

    def end_epoch(self, log_probabilities: NDArray[np.float32], weights: Callable[[], dict[str, Tensor]]) -> None:
        labels = self.rows.held_out_labels
        loss = -float(log_probabilities[np.arange(len(labels)), labels].sum(dtype=np.float64)) / len(labels)
        self.curve.append(loss)
        stops_early = self.job.training.stops_early
        if not stops_early or self.best_epoch == 0 or loss < self.curve[self.best_epoch - 1]:
            self.best_epoch = len(self.curve)
            self.best_log_probabilities = log_probabilities[: len(labels)].copy()
            if self.job.keeps_model and (stops_early or self.stopped):
                self.best_weights = {name: tensor.clone() for name, tensor in weights().items()}

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.curve[-1])

    @property
    def stopped(self) -> bool:
        epochs, training = len(self.curve), self.job.training
        return epochs >= training.max_epochs or epochs - self.best_epoch >= (training.patience or math.inf)
