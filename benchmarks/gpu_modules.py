"""Ordinary modules in the trainer, against the best packing of plain processes on one GPU. About two minutes.

    python -m benchmarks.gpu_modules
    python -m benchmarks.gpu_modules --device cpu     # a tiny run, to check the script itself

Tables are synthetic, and products are in TF32. Prints a JSON line for each model, with a job's epochs per second.
"""

import argparse
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.gpu_check import Finding, Rates, packed_rates, synthetic
from benchmarks.models.plain import Tensors, plain_epoch, plain_optimizer
from benchmarks.plain_model import PlainTrainer
from flocktune.trainer.batches.frames import Frames, Modalities
from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.compute.precision import arithmetic
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.jobs import TrainingJob
from flocktune.trainer.models.building import build_module
from flocktune.trainer.settings import MAX_EPOCHS, ModelSettings, TrainingSettings, model_preset


class GatedMlp(nn.Module):
    """A user's own module."""

    def __init__(self, settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> None:
        super().__init__()
        features, width = sum(shape.features for shape in shapes), settings.width
        hidden = [nn.Linear(features, 2 * width), nn.GLU(), nn.Dropout(settings.dropout), nn.Linear(width, width)]
        self.layers = nn.Sequential(*hidden, nn.ReLU(), nn.Linear(width, classes))

    def forward(self, inputs: Modalities) -> Tensor:
        return self.layers(torch.cat([frames.mean() for frames in inputs.values()], dim=1))


@dataclass(frozen=True)
class Case:
    model: str
    width: int
    rows: int
    features: tuple[int, int, int]
    frames: int
    packings: tuple[int, ...] = (1, 4, 8, 14)
    seconds: float = 4


CASES = (
    Case("branchformer", 512, rows=500, features=(1408, 1024, 156), frames=32),  # the second paper's sizes
    Case("benchmarks.gpu_modules:GatedMlp", 64, rows=5000, features=(768, 512, 768), frames=0),
)
TINY = {"width": 8, "rows": 100, "features": (4, 4, 4), "packings": (1,), "seconds": 0}


class Unpadded(Tensors):
    """For rows of one length, so that cutting a batch never waits for the GPU."""

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Modalities, Tensor]]:
        for rows in order.to(self.labels.device).split(size):
            inputs = {
                name: Frames.of(name, values[rows], lengths[: len(rows)])
                for name, (values, lengths) in self._columns.items()
            }
            yield inputs, self.labels[rows]


def calls_per_second(call: Callable[[], object], seconds: float) -> float:
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - started)


def plain_rate(dataset: Dataset, job: TrainingJob, device: str, seconds: float, start: threading.Barrier) -> Rates:
    torch.set_num_threads(1)
    module = build_module(job.model, dataset.shapes, len(dataset.classes)).to(device)
    optimizer = plain_optimizer(module, job.training)
    fitted, held_out = (Unpadded(part, dataset.modalities) for part in PlainTrainer(dataset, device).fold(0))

    def epoch() -> None:
        plain_epoch(module, optimizer, fitted, held_out, torch.randperm(len(fitted.labels)), job.training.batch_size)

    with arithmetic("tf32"):
        epoch()
        start.wait(timeout=120)
        return {"tf32": calls_per_second(epoch, seconds)}


def compare(case: Case, table: Path, device: str) -> Finding:
    dataset = synthetic(table, case.rows, features=case.features, frames=(case.frames,) * 3, ragged=False)
    preset = model_preset(case.model)
    model = ModelSettings(case.model, case.width, **preset["model"])
    training = TrainingSettings(**preset["training"] | {"max_epochs": MAX_EPOCHS, "patience": MAX_EPOCHS})
    job = TrainingJob("plain", model, training, fold=0, seed=0)
    packed = packed_rates(partial(plain_rate, dataset, job, device, case.seconds), case.packings)
    plain = {count: rates["tf32"] for count, rates in packed.items()}

    trainer = CohortTrainer(dataset, device=device, checkpoint_seconds=float("inf"))
    members = trainer.capacity(model, training)
    for seed in range(members):
        trainer.add(replace(job, key=str(seed), seed=seed))
    trainer.advance()
    rate = members * calls_per_second(trainer.advance, case.seconds)
    if trainer.held != members:
        raise RuntimeError(f"a job of {case.model} failed while it was being timed")
    return {
        "speed": f"{case.model}, width {case.width}, {case.rows} rows",
        "stack": members,
        "cohort_epochs_per_second": rate,
        "plain_epochs_per_second_by_processes": plain,
        "against_one_process": rate / plain[1],
        "against_best_packing": rate / max(plain.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        for index, case in enumerate(CASES):
            scaled = replace(case, **TINY) if device == "cpu" else case
            print(json.dumps(compare(scaled, Path(folder, f"{index}.parquet"), device)), flush=True)


if __name__ == "__main__":
    main()
