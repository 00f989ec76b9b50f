"""Which optimizers run on which tasks. Budgets and checkpoints are in whole trainings."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.comparison.suite import Plan, Run, Stage, Suite, Trace
from benchmarks.curves.optimizers import Flocktune, Tpe, remote
from benchmarks.curves.simulation import simulate
from benchmarks.curves.tasks import TASKS, make_task

BUDGETS = (15, 30, 100)
CHECKPOINTS = sorted({*np.geomspace(1, 150, 44).round(1).tolist(), *BUDGETS})
OURS = {"guided": Flocktune, "guided-no-stopping": partial(Flocktune, stops=False)}
TPE = {
    "tpe-hyperband": partial(Tpe, pruner="hyperband"),
    "tpe-asha": partial(Tpe, pruner="asha"),
    "tpe-asha-from-3": partial(Tpe, pruner="asha", first=3),
}
DEHB = {"dehb": partial(remote, peer="dehb", first=1), "dehb-from-3": partial(remote, peer="dehb", first=3)}
# Syne Tune's options for long runs: past 50 results, the kernel's parameters are refitted at every tenth.
_LONG_RUNS = {"opt_skip_init_length": 50, "opt_skip_period": 10}
PEERS = {**TPE, **DEHB, "mobster": partial(remote, peer="syne-tune", first=3, search_options=_LONG_RUNS)}


def _trace(run: Run, data: Path) -> Trace:
    """TaskSet has only four tasks of either parity, so they come round again with other seeds."""
    task = make_task(data, run.family, run.index % TASKS[run.family])
    optimizer = (OURS | PEERS)[run.plan.entrant](task, run.index, run.workers)
    return simulate(optimizer, task, run.workers, run.index, [round(each * task.steps) for each in run.checkpoints])


_PLANS = [
    *(Plan(name, 150, 17) for name in OURS),
    *(Plan(name, 30, 17) for name in TPE),
    *(Plan(name, 100, 17) for name in DEHB),
    *(Plan(name, 100, 10, Stage.SLOWEST if name == "tpe-asha" else Stage.SLOW) for name in TPE),
    # MOBSTER's cost grows fast with its results, so it has only the smaller budgets.
    Plan("mobster", 15, 10, Stage.SLOW),
    Plan("mobster", 30, 10, Stage.SLOWEST),
]
SUITE = Suite("curves", list(TASKS), [4, 32], CHECKPOINTS, _PLANS, OURS, _trace)
