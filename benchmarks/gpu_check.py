"""Checks CUDA results against the CPU's, and times stacks against plain processes. About four minutes on an H100.

    python -m benchmarks.gpu_check [--out FILE]
    python -m benchmarks.gpu_check --device cpu     # a tiny run, to check the script itself

Needs the trainer package, torch, NumPy, pyarrow and safetensors, and 7 GB of temporary disk. All tables are synthetic.
Prints a JSON line for each finding, and exits 1 if the device and the CPU disagree.
"""

import argparse
import json
import logging
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.cohort_speed import ENCODER_FEATURES, FOLDS, sample_jobs, train_cohort, train_plain, with_training
from benchmarks.plain_model import PlainTrainer
from flocktune.trainer.batches import device_table, feed
from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.protocol import SplitRequest
from flocktune.trainer.data.splits import Split
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.settings import DataSettings

Finding = dict[str, Any]
Rates = dict[str, float]  # epochs a second, by precision
PRECISIONS = ("float32", "tf32")
TOLERANCE = 2e-3  # on held-out losses; rounding differences grow from step to step
EVALUATIONS = 3000
RACED_FOLDS = 1.1  # what the guided swarm trains for an evaluation


@dataclass(frozen=True)
class Scale:
    rows: int
    features: tuple[int, int, int]
    frames: int
    width: int
    packings: tuple[int, ...]  # numbers of plain processes sharing the device
    sample_jobs: int
    sample_epochs: int


MOSEI = Scale(23_000, ENCODER_FEATURES, 16, 512, (1, 2, 4, 8), 10, 30)
TINY = Scale(200, (12, 8, 12), 3, 16, (1,), 2, 3)


def split_by_speaker(request: SplitRequest) -> Split:
    """70/10/20 and five folds without scikit-learn. Synthetic speakers are all alike, so any will do."""
    groups = request.groups
    assert groups is not None
    tenth, fifth = groups.codes % 10, groups.codes // 10 % FOLDS
    folds = tuple(np.flatnonzero((tenth < 7) & (fifth == fold)) for fold in range(FOLDS))
    return Split(np.flatnonzero(tenth < 7), np.flatnonzero(tenth == 7), np.flatnonzero(tenth > 7), folds)


def synthetic(table: Path, rows: int, **options: Any) -> Dataset:
    write_synthetic_table(table, rows, speakers=50, **options)
    return prepare_dataset(DataSettings(table), FOLDS, seed=0, splitter=split_by_speaker)


def check_agreement(folder: Path, device: str) -> Iterator[Finding]:
    tables: dict[str, Any] = {"vectors": {}, "ragged, some missing": {"frames": (6, 0, 9), "missing": 0.1}}
    # The bytes kept standardized, and the share of the GPU that the table may take.
    placements = {"standardized": (feed.PREPARED_BYTES, 0.4), "on the device": (0, 0.4), "streamed": (0, 0.0)}
    jobs = with_training(
        sample_jobs(6, width=32), max_epochs=2, learning_rate=1e-3, weight_decay=0.1, precision="float32"
    )
    for name, options in tables.items():
        dataset = synthetic(folder / f"{name}.parquet", 430, **options)
        expected = [result.curve for result in train_cohort(CohortTrainer(dataset, device="cpu"), jobs)]
        for placement, (prepared, share) in placements.items():
            with (
                mock.patch.object(feed, "PREPARED_BYTES", prepared),
                mock.patch.object(device_table, "GPU_SHARE", share),
            ):
                trainer = CohortTrainer(dataset, device=device, stack_size=4)
            difference = float(np.abs(np.subtract([one.curve for one in train_cohort(trainer, jobs)], expected)).max())
            yield {"agreement": f"{name}; {placement}", "difference": difference, "passed": difference < TOLERANCE}


def plain_epochs_per_second(dataset: Dataset, width: int, device: str, start: threading.Barrier) -> Rates:
    torch.set_num_threads(1)
    trainer, jobs = PlainTrainer(dataset, device), sample_jobs(1, width)
    train_plain(trainer, with_training(jobs, max_epochs=1))
    torch.cuda.empty_cache()
    rates = {}
    for precision in PRECISIONS:
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        start.wait(timeout=120)
        started = time.perf_counter()
        train_plain(trainer, with_training(jobs, max_epochs=2))
        rates[precision] = 2 / (time.perf_counter() - started)
    return rates


def packed_rates(plain_loop: Callable[[threading.Barrier], Rates], packings: Sequence[int]) -> dict[int, Rates]:
    """The summed rates of each number of processes. Packings that don't fit in memory are left out."""
    spawn, rates = multiprocessing.get_context("spawn"), {}
    with spawn.Manager() as manager, ProcessPoolExecutor(max(packings), spawn) as pool:
        for count in packings:
            start = manager.Barrier(count)
            runs = [pool.submit(plain_loop, start) for _ in range(count)]
            errors = [run.exception() for run in runs]
            if any(isinstance(error, torch.OutOfMemoryError) for error in errors):
                break
            rates[count] = {name: sum(run.result()[name] for run in runs) for name in runs[0].result()}
    return rates


def cohort_epochs_per_second(trainer: CohortTrainer, width: int, precision: str) -> tuple[int, float]:
    """A full stack's size and rate, leaving out the first epoch, which fits the scaling and captures the graph."""
    (first,) = with_training(sample_jobs(1, width), precision=precision)
    size = trainer.capacity(first.model, first.training)
    for job in with_training(sample_jobs(size, width), precision=precision, max_epochs=3, learning_rate=1e-4):
        trainer.add(job)
    trainer.advance()
    started = time.perf_counter()
    while trainer.held:
        trainer.advance()
    return size, 2 * size / (time.perf_counter() - started)


def measure_speed(folder: Path, scale: Scale, device: str, frames: int) -> Iterator[Finding]:
    """Per epoch, which is per training too: both loops stop by the same rule."""
    name = f"{scale.rows} rows of {f'sequences of {frames}' if frames else 'vectors'}, width {scale.width}"
    options = {"features": scale.features, "frames": (frames,) * 3, "ragged": False}
    dataset = synthetic(folder / f"{name}.parquet", scale.rows, **options)
    torch.cuda.empty_cache()
    plain = packed_rates(partial(plain_epochs_per_second, dataset, scale.width, device), scale.packings)
    trainer = CohortTrainer(dataset, device=device)
    for precision in PRECISIONS:
        size, rate = cohort_epochs_per_second(trainer, scale.width, precision)
        packings = {count: rates[precision] for count, rates in plain.items()}
        yield {
            "speed": f"{name}, {precision}",
            "stack": size,
            "cohort_epochs_per_second": rate,
            "plain_epochs_per_second_by_processes": packings,
            "against_one_process": rate / packings[1],
            "against_best_packing": rate / max(packings.values()),
        }
        if frames:
            yield project_search(trainer, scale, precision, rate)


def project_search(trainer: CohortTrainer, scale: Scale, precision: str, epochs_per_second: float) -> Finding:
    """Trains a sample to its end. The scores of the two precisions show whether TF32 moves them."""
    jobs = with_training(
        sample_jobs(scale.sample_jobs, scale.width), precision=precision, max_epochs=scale.sample_epochs
    )
    results = [result.metrics for result in train_cohort(trainer, jobs)]
    epochs = float(np.mean([metrics["epochs"] for metrics in results]))
    hours = EVALUATIONS * epochs / epochs_per_second / 3600
    return {
        "projection": f"{EVALUATIONS} evaluations, {precision}; projected from a sample on synthetic data",
        "sample_scores": [round(metrics["score"], 4) for metrics in results],
        "mean_epochs": epochs,
        "stopped_by_the_sample_limit": sum(metrics["epochs"] == scale.sample_epochs for metrics in results),
        "hours_by_folds_per_evaluation": {folds: folds * hours for folds in (RACED_FOLDS, FOLDS)},
    }


def findings(folder: Path, device: str) -> Iterator[Finding]:
    started, scale = time.perf_counter(), TINY if device == "cpu" else MOSEI
    warnings = BufferingHandler(capacity=10_000)
    logging.getLogger("flocktune.trainer").addHandler(warnings)
    yield {"device": device if device == "cpu" else torch.cuda.get_device_name(device), "torch": torch.__version__}
    yield from check_agreement(folder, device)
    for frames in (scale.frames, 0):
        yield from measure_speed(folder, scale, device, frames)
    # A failed graph capture or a lack of memory shows here.
    yield {"warnings": sorted({one.getMessage() for one in warnings.buffer}), "seconds": time.perf_counter() - started}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=Path(os.devnull), help="also write the findings here")
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU; --device cpu makes a tiny run without one")
    passed = True
    with tempfile.TemporaryDirectory() as folder, arguments.out.open("w") as out:
        os.environ["XDG_CACHE_HOME"] = folder
        for finding in findings(Path(folder), arguments.device):
            passed &= finding.get("passed", True)
            for stream in (sys.stdout, out):
                print(json.dumps(finding), file=stream, flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
