"""Trainings per second of the cohort trainer against the plain PyTorch loop, on one core.

    python -m benchmarks.cohort_speed RAVDESS_TABLE [--case NAME] [--json]

Both train the same jobs (folds, learning rates, dropout rates, weights) to the same stopping rule, timed in CPU
seconds after a warm-up. Their random streams differ, and so do their numbers of epochs; the ratio per epoch is free
of that luck.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.plain_model import PlainTrainer
from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.jobs import Failed, Trained, TrainingJob
from flocktune.trainer.settings import DataSettings, ModelSettings, TrainingSettings

FOLDS = 5
MODALITIES = ("visual", "audio", "text")
ENCODER_FEATURES = (768, 512, 768)  # the paper's ViT, BiLSTM and BERT
# Width, jobs, most epochs, and whether the table is of sequences (synthetic, and cut short to keep the run brief).
CASES = {
    "vectors-64": (64, 80, 100, False),
    "vectors-512": (512, 10, 100, False),
    "sequences-512": (512, 5, 10, True),
}


def sample_jobs(count: int, width: int, seed: int = 0) -> list[TrainingJob]:
    """From the default space, less its lowest decade of learning rates, which a search soon leaves."""
    generator = np.random.default_rng(seed)
    jobs = []
    for index in range(count):
        weights = dict(zip(MODALITIES, generator.dirichlet([1] * 3).tolist(), strict=True))
        model = ModelSettings(width=width, dropout=generator.uniform(0, 0.6), weights=weights)
        training = TrainingSettings(learning_rate=10 ** generator.uniform(-4, -2))
        jobs.append(TrainingJob(f"job{index}", model, training, index % FOLDS, index))
    return jobs


def with_training(jobs: Sequence[TrainingJob], **changes: object) -> list[TrainingJob]:
    return [replace(job, training=replace(job.training, **changes)) for job in jobs]  # type: ignore[arg-type]


def train_cohort(trainer: CohortTrainer, jobs: Sequence[TrainingJob]) -> list[Trained]:
    """The results in the order of `jobs`."""
    for job in jobs:
        trainer.add(job)
    results = {}
    while trainer.held:
        for event in trainer.advance():
            if isinstance(event, Failed):
                raise RuntimeError(f"{event.key}: {event.error}")
            if isinstance(event, Trained):
                results[event.key] = event
    return [results[job.key] for job in jobs]


def train_plain(trainer: PlainTrainer, jobs: Sequence[TrainingJob]) -> list[dict[str, float]]:
    return [trainer.train_fold(job.model, job.training, job.fold or 0, job.seed) for job in jobs]


def measure(train: Callable[[list[TrainingJob]], list[dict[str, float]]], jobs: list[TrainingJob]) -> dict[str, float]:
    train(with_training(jobs[:FOLDS], max_epochs=1))
    started = time.process_time()
    results = train(jobs)
    seconds = time.process_time() - started
    return {
        "trainings_per_second": len(jobs) / seconds,
        "epochs_per_second": sum(metrics["epochs"] for metrics in results) / seconds,
        "mean_score": float(np.mean([metrics["score"] for metrics in results])),
    }


def compare(dataset: Dataset, jobs: list[TrainingJob]) -> dict[str, float]:
    plain_trainer, cohort_trainer = PlainTrainer(dataset), CohortTrainer(dataset, threads=1, device="cpu")
    plain = measure(lambda some: train_plain(plain_trainer, some), jobs)
    cohort = measure(lambda some: [result.metrics for result in train_cohort(cohort_trainer, some)], jobs)
    return {
        "jobs": len(jobs),
        "stack": cohort_trainer.capacity(jobs[0].model, jobs[0].training),
        **{f"plain_{name}": value for name, value in plain.items()},
        **{f"cohort_{name}": value for name, value in cohort.items()},
        "ratio": cohort["trainings_per_second"] / plain["trainings_per_second"],
        "ratio_per_epoch": cohort["epochs_per_second"] / plain["epochs_per_second"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, help="a feature table with visual, audio and text vectors")
    parser.add_argument("--case", choices=CASES, action="append", help="by default, all")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for case in arguments.case or CASES:
        width, count, max_epochs, sequences = CASES[case]
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder, "sequences.parquet") if sequences else arguments.table
            if sequences:
                write_synthetic_table(table, 360, features=ENCODER_FEATURES, frames=(16,) * 3, ragged=False, signal=3)
            jobs = with_training(sample_jobs(count, width), max_epochs=max_epochs)
            row = compare(prepare_dataset(DataSettings(table, MODALITIES), FOLDS, seed=0), jobs)
        line = (
            "{case:14} {jobs} jobs, stack of {stack}: "
            "plain {plain_trainings_per_second:.2f}/s (J {plain_mean_score:.3f}), "
            "cohort {cohort_trainings_per_second:.2f}/s (J {cohort_mean_score:.3f}): "
            "{ratio:.1f}x, {ratio_per_epoch:.1f}x per epoch"
        )
        print(json.dumps({"case": case} | row) if arguments.json else line.format(case=case, **row), flush=True)


if __name__ == "__main__":
    main()
