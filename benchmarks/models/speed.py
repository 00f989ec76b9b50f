"""CPU time of a job's epoch in the cohort trainer and in a plain loop, for every model, on synthetic data.

    python -m benchmarks.models.speed [NAME ...] [--width 32] [--rounds 7]

The two take turns, an epoch each, so that a busy machine slows both alike. A stacked model gets a full stack.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.models.plain import PLAIN_BASELINES, Tensors, plain_epoch, plain_optimizer
from benchmarks.plain_model import PlainTrainer
from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.compute.precision import arithmetic
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.jobs import TrainingJob
from flocktune.trainer.models.building import build_module
from flocktune.trainer.settings import MODEL_NAMES, DataSettings, ModelSettings, TrainingSettings

# ECMAF alone has its own comparison, benchmarks.cohort_speed.
VARIANTS = {name: {"name": name} for name in MODEL_NAMES} | {"ecmaf": {"audio_encoder": "cnn-bilstm"}}


def cpu_seconds(run: Callable[[], object]) -> float:
    started = time.process_time()
    run()
    return time.process_time() - started


def compare(dataset: Dataset, model: ModelSettings, rounds: int) -> dict[str, float]:
    training = TrainingSettings(max_epochs=rounds + 2, patience=rounds + 2)
    trainer = CohortTrainer(dataset, device="cpu", checkpoint_seconds=float("inf"))
    members = trainer.capacity(model, training)
    for seed in range(members):
        trainer.add(TrainingJob(str(seed), model, training, 0, seed))

    module = PLAIN_BASELINES.get(model.name, build_module)(model, dataset.shapes, len(dataset.classes))
    optimizer = plain_optimizer(module, training)
    fitted, held_out = (Tensors(part, dataset.modalities) for part in PlainTrainer(dataset).fold(0))

    def plain() -> None:
        with arithmetic(training.precision):
            plain_epoch(module, optimizer, fitted, held_out, torch.randperm(len(fitted.labels)), training.batch_size)

    times = [(cpu_seconds(trainer.advance) / members, cpu_seconds(plain)) for _ in range(rounds + 1)][1:]
    speedups = sorted(theirs / ours for ours, theirs in times)
    return {
        "members": members,
        "cohort_ms": 1000 * statistics.median(ours for ours, _ in times),
        "plain_ms": 1000 * statistics.median(theirs for _, theirs in times),
        "speedup": statistics.median(speedups),
        "least": speedups[0],
        "most": speedups[-1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(VARIANTS))
    parser.add_argument("--width", type=int, nargs="+", default=[32])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.parquet")
        write_synthetic_table(table, rows=420, features=(48, 32, 24), frames=(12, 24, 8))
        dataset = prepare_dataset(DataSettings(table), folds=5, seed=0)
        for name, width in itertools.product(options.names, options.width):
            sizes = {"width": width, "heads": 4, "shared_depth": 1, "filters": width // 2, "lstm_units": width // 2}
            row = compare(dataset, ModelSettings(**sizes | VARIANTS[name]), options.rounds)  # type: ignore[arg-type]
            print(json.dumps({"model": name, "width": width} | {key: round(row[key], 2) for key in row}), flush=True)


if __name__ == "__main__":
    main()
