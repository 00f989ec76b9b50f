"""Whole searches under Ray on one GPU, through the command line and judged from outside.

    python -m benchmarks.gpu_search [PART ...] [--table TABLE] [--keep FOLDER]
    python -m benchmarks.gpu_search --device cpu     # a small run, to check the script itself

trainer    a search with the built-in trainer, whose driver is killed part way, and which is then resumed
function   a search of a user's torch function, with four workers sharing the GPU
doctor     `flocktune doctor`, with the trainer's config

The table needs visual, audio and text columns; by default it is synthetic. Exits 1 unless every claim holds.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from safetensors.numpy import load_file

from benchmarks.cohort_speed import MODALITIES
from benchmarks.harness import (
    FLOCKTUNE,
    alive,
    descendants,
    journal,
    kill,
    launch,
    mlflow_runs,
    read_lines,
    summary_of,
    wait_until,
    write_config,
)
from flocktune.trainer.data.synthetic import write_synthetic_table


@dataclass(frozen=True)
class Scale:
    evaluations: int
    width: int
    function_evaluations: int
    function_workers: int
    gpus_per_function_worker: float


SCALES = {"cuda": Scale(300, 128, 60, 4, 0.25), "cpu": Scale(24, 16, 3, 1, 0)}


@dataclass(frozen=True)
class Setup:
    table: Path
    scale: Scale
    device: str
    device_name: str  # as a summary gives it

    def trainer_config(self, folder):
        search = {"max_evaluations": self.scale.evaluations, "checkpoint_every": 2}
        data = {"table": str(self.table), "modalities": MODALITIES}
        return write_config(folder, data=data, model={"width": self.scale.width}, search=search)


def trainer(setup, folder):
    """Like the other parts, it yields (claim, whether it holds, what was seen)."""
    run, started = folder / "run", time.monotonic()
    with (folder / "killed.log").open("w") as log:
        driver = launch(FLOCKTUNE, "search", setup.trainer_config(folder), "--run-dir", run, stderr=log)
    with driver:
        wait_until(lambda: driver.poll() is not None or len(journal(run, "tell")) >= setup.scale.evaluations // 3)
        processes, running = descendants(driver), driver.poll() is None
        driver.kill()
    before = journal(run, "tell")
    checkpoints = len(list(run.glob("checkpoints/*")))
    seen = f"after {time.monotonic() - started:.0f} s, with {len(before)} folds and {checkpoints} checkpoints"
    yield "the driver was killed part way", running, seen
    with suppress(TimeoutError):
        wait_until(lambda: not alive(processes), seconds=30)
    yield "its processes ended with it", not alive(processes), f"{len(alive(processes))} of {len(processes)} left"
    kill(alive(processes))

    started = time.monotonic()
    summary = summary_of("resume", run, cwd=folder)
    yield "no finished fold is lost", journal(run, "tell")[: len(before)] == before, f"{len(before)} folds"
    yield from finished_whole(setup, summary, run, started)
    yield from winner_predicts_on_the_cpu(setup, summary, folder)


def winner_predicts_on_the_cpu(setup, summary, folder):
    out, without_gpus = folder / "predictions.parquet", os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    classes = summary_of("predict", summary["run_dir"], setup.table, "--out", out, env=without_gpus)["classes"]
    predictions = pq.read_table(out)
    probabilities = np.column_stack([predictions[f"probability.{name}"].to_numpy() for name in classes])
    stored = load_file(Path(summary["model_dir"], "test_probabilities.safetensors"))
    difference = np.abs(probabilities[stored["rows"]] - stored["probabilities"]).max()
    seen = f"probabilities within {difference:.1g} of the worker's; test accuracy {summary['test']['accuracy']:.3f}"
    yield "the winner predicts on the CPU", difference < 0.01, seen  # the worker's products were in TF32


def function(setup, folder):
    shutil.copy(Path(__file__).with_name("gpu_objective.py"), folder)
    config = write_config(
        folder,
        objective={"function": "gpu_objective.py:score", "metric": "accuracy", "mode": "max"},
        space={"learning_rate": {"loguniform": [1e-4, 1e-1]}, "width": {"integer": [8, 128]}},
        search={"max_evaluations": setup.scale.function_evaluations},
        cluster={"gpus_per_worker": setup.scale.gpus_per_function_worker}
        | ({"workers": 1} if setup.device == "cpu" else {}),
    )
    started = time.monotonic()
    summary = summary_of("search", config, "--run-dir", folder / "run")
    yield from finished_whole(setup, summary, folder / "run", started)
    calls = read_lines(folder / "calls.jsonl")
    workers = Counter((call["pid"], call["device"]) for call in calls)
    shared = [device for _, device in workers] == [setup.device] * setup.scale.function_workers
    yield "each worker trained on the device", shared, f"calls by worker: {sorted(workers.values())}"


def finished_whole(setup, summary, run, started):
    seen = (
        f"{summary['evaluations']} evaluations, best {summary['best']['score']:.3f}, {time.monotonic() - started:.0f} s"
    )
    yield "the search finishes", summary["state"] == "finished", seen
    folds = Counter((record["evaluation"], record["fold"]) for record in journal(run, "tell"))
    yield "no fold is repeated", folds.total() == len(folds) == summary["folds_trained"], f"{len(folds)} folds"
    faults = [record["error"] for record in journal(run, "retry", "fail")]
    yield "no job failed or was retried", not faults, faults[:3]
    yield "the summary names the device", list(summary["devices"]) == [setup.device_name], list(summary["devices"])

    runs = mlflow_runs(summary["mlflow"]["tracking_uri"], summary["name"])
    found = Counter((run.data.tags.get("flocktune.evaluation"), run.info.status) for run in runs)
    expected = Counter((name, "FINISHED") for name in (None, *map(str, range(summary["evaluations"]))))
    current = summary["mlflow"]["up_to_date"] and found == expected
    yield "MLflow is up to date, with a run for each evaluation", current, summary["mlflow"]["error"] or len(runs)


def doctor(setup, folder):
    result = summary_of("doctor", setup.trainer_config(folder), "--run-dir", folder / "run")
    for check in result["checks"]:
        yield f"`{check['check']}` passes", check["result"] == "ok", check["detail"]
    if setup.device == "cuda":
        yield "it names the GPU", any(setup.device_name in check["detail"] for check in result["checks"]), ""


PARTS = {part.__name__: part for part in (trainer, function, doctor)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--device", choices=SCALES, default="cuda")
    parser.add_argument("--table", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the configs and run folders")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif torch.cuda.device_count() != 1:
        parser.error("torch must see one CUDA GPU: set CUDA_VISIBLE_DEVICES, or use --device cpu")
    name = "CPU" if arguments.device == "cpu" else torch.cuda.get_device_name()

    held = True
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)).resolve()
        table = (arguments.table or root / "synthetic.parquet").resolve()
        if not arguments.table:
            write_synthetic_table(table)
        setup = Setup(table, SCALES[arguments.device], arguments.device, name)
        for part in arguments.parts:
            (root / part).mkdir(parents=True)
            for claim, holds, seen in PARTS[part](setup, root / part):
                print(f"{'ok' if holds else 'FAILED':7}{part}: {claim} ({seen})", flush=True)
                held &= bool(holds)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
