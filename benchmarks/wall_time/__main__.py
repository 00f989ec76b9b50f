"""The wall time that flocktune needs for the model that Tune with Optuna and ASHA has, on real trainings.

Both run cnn.py on two workers, so keep two cores free.
"""

import argparse
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.comparison.cache import ROOT, cached, core_version
from benchmarks.comparison.command import DEFAULT_DATA
from benchmarks.comparison.markdown import table
from benchmarks.harness import FLOCKTUNE, descendants, kill, launch, read_lines, write_config
from benchmarks.swarm.cost_ratio import compare, describe
from benchmarks.wall_time.cnn import STEPS

WORKERS, SEEDS = 2, 10
BUDGETS = (18, 36)  # seconds from the first step: about 15 and 30 whole trainings
CHECKPOINTS = list(range(1, BUDGETS[-1] + 1))
CHANCE = math.log(6)
SPACE = {
    "learning_rate": {"loguniform": [1e-4, 1]},
    "friction": {"loguniform": [0.01, 1]},
    "weight_decay": {"loguniform": [1e-6, 1e-1]},
    "dropout": {"uniform": [0, 0.7]},
    "noise": {"uniform": [0, 1]},
    "channels": {"choice": [16, 32, 64]},
    "batch_size": {"choice": [32, 64, 128]},
}
OURS = [FLOCKTUNE, "search", "search.yaml", "--run-dir=run"]
PEERS = {f"asha-from-{step}": [sys.executable, "-m", "benchmarks.wall_time.peer", step] for step in (3,)}


def steps_of(command: list, seed: int, data: Path) -> list[dict]:
    """Every step that was trained, with its times in seconds since the launch."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output.log").open("w+") as output:
        folder, log = Path(scratch), Path(scratch, "steps.jsonl")
        shutil.copy(Path(__file__).with_name("cnn.py"), folder)
        write_config(
            folder,
            objective={"function": "cnn.py:train", "metric": "loss", "mode": "min", "max_steps": STEPS},
            space=SPACE,
            seed=seed,
            search={"max_evaluations": 100_000},
            cluster={"workers": WORKERS},
        )
        environment = os.environ | {"PYTHONPATH": ROOT, "CREMA_D": data.absolute() / "crema_d_logmel", "STEPS_LOG": log}
        launched = time.time()
        driver = launch(*command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT)
        while not (steps := read_lines(log)) or time.time() < steps[0]["started"] + CHECKPOINTS[-1]:
            if driver.poll() is not None:
                raise RuntimeError(Path(output.name).read_text()[-3000:])
            time.sleep(1)
        kill([psutil.Process(driver.pid), *descendants(driver)], signal.SIGKILL)
        driver.wait()
    return [step | {name: step[name] - launched for name in ("started", "ended")} for step in steps]


def best_losses(steps: list[dict]) -> list[float]:
    """At each checkpoint, of the jobs that have had their last step."""
    whole = [(step["ended"] - steps[0]["started"], step["loss"]) for step in steps if step["step"] == STEPS]
    return [min([CHANCE, *(loss for ended, loss in whole if ended <= seconds)]) for seconds in CHECKPOINTS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="holds crema_d_logmel")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    options, ours = parser.parse_args(), f"flocktune-{core_version()}"
    runs: dict[str, list] = {name: [] for name in [*PEERS, ours]}
    for seed in range(options.seeds):
        for name, command in (PEERS | {ours: OURS}).items():
            runs[name].append(cached(f"wall-time/{name}/{seed}", partial(steps_of, command, seed, options.data)))
    losses = {name: np.array([best_losses(steps) for steps in each]) for name, each in runs.items()}
    rows = [
        [
            name,
            f"{np.mean([steps[0]['started'] for steps in each]):.1f}",
            f"{np.mean([len(steps) for steps in each]) / STEPS:.1f}",
            f"{np.mean([sum(step['step'] == 1 for step in steps) for steps in each]):.0f}",
            *(f"{losses[name][:, seconds - 1].mean():.3f}" for seconds in BUDGETS),
        ]
        for name, each in runs.items()
    ]
    header = ["Tuner", "Seconds to start", "Whole trainings' steps", "Jobs", *(f"Loss at {each} s" for each in BUDGETS)]
    print(table(header, rows))
    for seconds in BUDGETS:
        peers = {name: losses[name] for name in PEERS}
        found = compare(CHECKPOINTS, losses[ours], peers, seconds, np.random.default_rng(0))
        print(f"Cost ratio at {seconds} s against {found.peer}: {describe(found)}")


if __name__ == "__main__":
    main()
