"""Which methods run on which tasks, and the traces that they leave."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.comparison.results import MIN_TASKS, OVERRUN
from benchmarks.comparison.suite import Plan, Run, Stage, Suite, Trace, spaced
from benchmarks.swarm import optuna_peers
from benchmarks.swarm.lcbench import lcbench_task
from benchmarks.swarm.methods import CmaEs, Flocktune, Method, Setup
from benchmarks.swarm.problems import FAMILIES, FOLDS, Task, task_rng
from benchmarks.swarm.simulation import simulate

BUDGETS = (150, 500)  # with 8 workers, on MIN_TASKS seeds a family
LONG_BUDGET = 1500
LONG_SEEDS = {8: (4, 3), 32: (2, 2), 128: (2, 2)}  # by workers: how many, and how many of them for slow peers
CHECKPOINTS = spaced(10, 2250, 60, *BUDGETS, 1000, LONG_BUDGET)
# A seed fixes a task and a search's random streams. The strategy was tuned on seeds below HELD_OUT.
HELD_OUT = 12
REGRET_FLOOR = 1e-4  # a hundredth of a point of accuracy, below which no gain counts
OURS = ("guided", "random", "classic", "grey-wolf")


@dataclass(frozen=True)
class Entrant:
    make: Callable[[Setup], Method]
    max_folds: int = LONG_BUDGET
    max_workers: int = 128
    slow: bool = False  # has fewer seeds at the long budget


ENTRANTS = {
    "guided": Entrant(partial(Flocktune, strategy="guided")),
    "tpe-wilcoxon": Entrant(partial(optuna_peers.tpe, pruner="wilcoxon"), slow=True),
    # With more workers, Wilcoxon's pruner was the best of these on the tuning tasks.
    "tpe-median": Entrant(partial(optuna_peers.tpe, pruner="median"), max_workers=8, slow=True),
    "tpe-halving": Entrant(partial(optuna_peers.tpe, pruner="halving"), max_workers=8, slow=True),
    "tpe-multivariate": Entrant(
        partial(optuna_peers.tpe, pruner="median", multivariate=True), max_workers=8, slow=True
    ),
    # GPSampler takes a tenth of a second or more for each trial.
    "gp": Entrant(partial(optuna_peers.gp, pruner=None), max_folds=500, max_workers=8, slow=True),
    "gp-halving": Entrant(partial(optuna_peers.gp, pruner="halving"), max_folds=150, max_workers=8, slow=True),
    "cma-es": Entrant(partial(CmaEs, one_fold=False)),
    "cma-es-1-fold": Entrant(partial(CmaEs, one_fold=True, least_population=16)),
    "cma-es-1-fold-32": Entrant(partial(CmaEs, one_fold=True, least_population=32), max_workers=8),
    "random": Entrant(partial(Flocktune, strategy="random")),
    "classic": Entrant(partial(Flocktune, strategy="classic")),
    "grey-wolf": Entrant(partial(Flocktune, strategy="grey-wolf")),
}


def make_task(family: str, seed: int, lcbench: Path) -> Task:
    return lcbench_task(lcbench, seed) if family == "lcbench" else FAMILIES[family](task_rng(family, seed))


def _trace(run: Run, data: Path) -> Trace:
    """By rule of picking, the log regret of the pick. Having no pick yet counts as a regret of 1."""
    task = make_task(run.family, run.index, data / "lcbench")
    method = ENTRANTS[run.plan.entrant].make(Setup(task.space, FOLDS, run.index, run.workers))
    picks = simulate(method, lambda job: task.train(job.params, job.fold), run.workers, run.checkpoints)
    regrets = {rule: np.array([task.regret(pick) if pick else 1.0 for pick in picks[rule]]) for rule in picks}
    return {rule: np.log(each + REGRET_FLOOR).tolist() for rule, each in regrets.items()}


def _seed(family: str, number: int, tuning: bool) -> int:
    if tuning:
        return number
    # LCBench's even tasks are those on which learning curves are tuned.
    return HELD_OUT + (2 * number + 1 if family == "lcbench" else number)


def _plans() -> Iterator[Plan]:
    yield Plan("gp", 150, MIN_TASKS, Stage.SLOW, workers=[8])  # so that the first figure needn't wait for the second
    for name, entrant in ENTRANTS.items():
        is_guided, stage = name == "guided", {"gp": Stage.SLOWER, "gp-halving": Stage.SLOWEST}.get(name, Stage.CHEAP)
        yield Plan(name, 1000 if is_guided else min(max(BUDGETS), entrant.max_folds), MIN_TASKS, stage, workers=[8])
        for workers, seeds in LONG_SEEDS.items():
            if entrant.max_folds >= LONG_BUDGET and workers <= entrant.max_workers:
                folds = round(OVERRUN * LONG_BUDGET) if is_guided else LONG_BUDGET
                yield Plan(name, folds, seeds[entrant.slow], Stage.LAST, workers=[workers])


SUITE = Suite("swarm", [*FAMILIES, "lcbench"], list(LONG_SEEDS), CHECKPOINTS, list(_plans()), OURS, _trace, _seed)
