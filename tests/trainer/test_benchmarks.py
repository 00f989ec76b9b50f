import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.cohort_speed import compare, sample_jobs, with_training
from benchmarks.models import speed
from benchmarks.plain_model import PlainTrainer
from tests.trainer.helpers import make_job


def test_the_plain_loop_stops_by_the_same_rule_and_reports_each_epoch(ragged):
    job, losses = make_job(learning_rate=0.02, max_epochs=50, patience=2), []
    metrics = PlainTrainer(ragged).train_fold(
        job.model, job.training, 0, 0, lambda _, seen: losses.append(seen["loss"])
    )
    best = losses.index(min(losses)) + 1
    assert (metrics["loss"], metrics["best_epoch"], metrics["epochs"]) == (min(losses), best, best + 2)


def test_the_speed_benchmark_gives_both_loops_the_same_work(vectors):
    row = compare(vectors, with_training(sample_jobs(5, width=8), max_epochs=2))
    assert row["ratio"] == pytest.approx(row["ratio_per_epoch"])


def test_the_gpu_script_runs_on_a_cpu_with_only_the_packages_it_names(tmp_path):
    for package in ("sklearn", "psutil", "ray", "mlflow", "pydantic"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('not installed')")
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_check", "--device", "cpu"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    findings = [json.loads(line) for line in run.stdout.splitlines()]
    kinds = [next(iter(finding)) for finding in findings]
    assert [kinds.count(kind) for kind in ("agreement", "speed", "projection")] == [6, 4, 2]
    assert findings[-1]["warnings"] == []


@pytest.mark.parametrize(("name", "stacked"), [("lmf", True), ("cnn", False)])
def test_the_models_benchmark_runs_both_loops(name, stacked, ragged):
    row = speed.compare(ragged, make_job(name=name, filters=4).model, rounds=1)
    assert (row["members"] > 1) == stacked
