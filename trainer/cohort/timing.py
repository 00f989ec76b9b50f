"""How long a training takes on one of this machine's cores, measured on a sample of the rows."""

import time
from dataclasses import replace

import numpy as np
import torch

from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.table import Rows
from flocktune.trainer.jobs import Failed, TrainingJob
from flocktune.trainer.settings import ModelSettings, TrainingSettings

_MOST_ROWS, _FEWEST_ROWS, _MOST_FRAMES = 512, 4, 8192
_MEMBERS, _LEAST_SECONDS = 4, 0.2


def seconds_per_fold(dataset: Dataset, model: ModelSettings, training: TrainingSettings) -> float | None:
    """None if the training fails, as for want of memory."""
    split = dataset.split
    fitted = split.fitted(0, training.stops_early)
    frames = sum(modality.lengths()[fitted].mean() for modality in dataset.open_table())
    share = min(1, float(np.clip(_MOST_FRAMES / frames, _FEWEST_ROWS, _MOST_ROWS)) / len(fitted))

    def sample(rows: Rows) -> Rows:
        return np.sort(np.random.default_rng(0).choice(rows, max(1, round(share * len(rows))), replace=False))

    held_out = sample(split.folds[0])
    small = replace(split, train=np.union1d(sample(fitted), held_out), validation=held_out, folds=(held_out,))
    trainer, threads = CohortTrainer(replace(dataset, split=small), device="cpu"), torch.get_num_threads()
    members = min(_MEMBERS, trainer.capacity(model, training))
    for seed in range(members):
        trainer.add(TrainingJob(str(seed), model, training, 0, seed))
    events = trainer.advance()  # the first epoch also records the pass
    started, epochs = time.thread_time(), 0
    while not epochs or (trainer.held and time.thread_time() - started < _LEAST_SECONDS):
        events += trainer.advance()
        epochs += 1
    torch.set_num_threads(threads)
    seconds = (time.thread_time() - started) / (epochs * members * share) * training.max_epochs
    return None if any(isinstance(each, Failed) for each in events) else seconds
