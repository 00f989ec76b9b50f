"""The CPU that the driver and its MLflow process spend on an evaluation, with an objective that costs nothing."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.harness import FLOCKTUNE, descendants, launch, write_config
from flocktune.search_spaces.space import ecmaf_spec

OBJECTIVE = """
import math, random

def score(params, fold):
    distance = (params["weights"]["a"] - 0.6) ** 2 + (math.log10(params["learning_rate"]) + 3) ** 2 / 10
    return random.gauss(-distance, 0.02)
"""


def cpu_seconds(folder, system, evaluations):
    """By process: the driver's, and the MLflow mirror's where there is one."""
    folder.mkdir(parents=True)
    (folder / "objective.py").write_text(OBJECTIVE)
    search = {"max_evaluations": evaluations}
    config = write_config(folder, objective={"function": "objective.py:score"}, space=ecmaf_spec("abc"), search=search)
    commands = {
        "flocktune": [FLOCKTUNE, "search", config, "--run-dir"],
        "stock": [sys.executable, "-m", "benchmarks.stock", config],
    }
    spent = {"driver": 0.0, "MLflow": 0.0}
    with launch(*commands[system], folder / "run", stdout=subprocess.DEVNULL) as driver:
        watched = {"driver": psutil.Process(driver.pid)}
        while driver.poll() is None:
            with suppress(psutil.Error):
                for each in descendants(driver) if "MLflow" not in watched and system == "flocktune" else ():
                    if "flocktune.orchestrator.tracking.follower" in each.cmdline():
                        watched["MLflow"] = each
            for name, process in watched.items():
                with suppress(psutil.Error):
                    spent[name] = sum(process.cpu_times()[:2])
            time.sleep(0.05)
    assert driver.returncode == 0
    return spent


def milliseconds_per_evaluation(folder, system, sizes):
    """A search of 10 evaluations stands for the start-up, which is taken off."""
    start_up = cpu_seconds(folder / "10", system, 10)
    for size in sizes:
        spent = cpu_seconds(folder / str(size), system, size)
        yield size, {name: round(1000 * (spent[name] - start_up[name]) / (size - 10), 1) for name in spent}
