"""Which optimizers run on which tasks, and the traces that they leave."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.curves.optimizers import Flocktune, Tpe
from benchmarks.curves.simulation import simulate
from benchmarks.curves.tasks import TASKS, make_task
from benchmarks.swarm.runs import CACHE, strategies_version

BUDGETS = (15, 30)  # in whole trainings
CHECKPOINTS = sorted({*np.geomspace(1, 45, 34).round(1).tolist(), *BUDGETS})
SEEDS = {"taskset": 5, "lcbench": 1}  # for each task
OURS = {"guided": Flocktune, "guided, no stopping": partial(Flocktune, stops=False)}
PEERS = {
    "tpe-hyperband": partial(Tpe, pruner="hyperband"),
    "tpe-asha": partial(Tpe, pruner="asha"),
    "tpe-asha-from-3": partial(Tpe, pruner="asha", first=3),
}


def cases(family, held_out):
    return [(index, 100 * index + seed) for index in range(held_out, TASKS[family], 2) for seed in range(SEEDS[family])]


def trace(data, name, family, workers, index, seed):
    """Log regrets at the checkpoints. Ours go on past the largest budget, in case they need more than a peer."""
    version = strategies_version() if name in OURS else ""
    path = Path(CACHE, "curves", f"{name}{version}", f"{family}-{index}-{seed}-{workers}.json")
    if not path.exists():
        task = make_task(data, family, index)
        epochs = [round(each * task.steps) for each in CHECKPOINTS if name in OURS or each <= max(BUDGETS)]
        regrets = simulate((OURS | PEERS)[name](task, seed, workers), task, workers, seed, epochs)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(regrets))
        path.with_suffix(".part").replace(path)
    return json.loads(path.read_text())
