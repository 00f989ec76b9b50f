"""Would stopping hopeless jobs within a fold pay, on top of racing? Tried on LCBench's learning curves."""

from bisect import bisect, insort
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.swarm.lcbench import EPOCHS, lcbench_task, surrogate
from benchmarks.swarm.methods import Flocktune, Setup
from benchmarks.swarm.problems import FOLDS
from benchmarks.swarm.runs import REGRET_FLOOR
from benchmarks.swarm.simulation import simulate
from flocktune.orchestrator import Job
from flocktune.search_spaces.parameters import Array

RUNGS = (6, 17)  # epochs
COSTS = list(range(10, 151, 5))  # in whole trainings


def log_regrets_by_cost(folder: Path, seed: int, stop_share: float) -> Array:
    """At each rung a job stops if it is among the worst `stop_share` of those seen there, and tells its last score."""
    task, curves = lcbench_task(folder, seed), surrogate(folder, seed)
    seen: dict[int, list[float]] = defaultdict(list)
    epochs: dict[Job, int] = {}
    spent = [0.0]

    class Metered(Flocktune):
        def tell(self, job: Job, score: float) -> None:
            spent.append(spent[-1] + epochs[job] / EPOCHS)
            super().tell(job, score)

    def train(job: Job) -> tuple[float, float]:
        score, duration = task.train(job.params, job.fold)
        *at_rungs, final = curves.accuracy([job.params] * (len(RUNGS) + 1), np.array([*RUNGS, EPOCHS]))
        for rung, accuracy in zip(RUNGS, at_rungs, strict=True):
            # The rule is given the fold's offset, which favours it, but not the noise.
            early = score - final + accuracy
            levelled = early - task.fold_effect(job.params, job.fold)
            insort(seen[rung], levelled)
            if len(seen[rung]) > 10 and bisect(seen[rung], levelled) <= stop_share * len(seen[rung]):
                epochs[job] = rung
                return early, duration * rung / EPOCHS
        epochs[job] = EPOCHS
        return score, duration

    # Stopped jobs are cheap, so it takes more of them to spend the same. If even these don't, the last pick stands.
    checkpoints = range(2, int(COSTS[-1] / (1 - stop_share) ** len(RUNGS)) + 1, 2)
    picks = simulate(Metered(Setup(task.space, FOLDS, seed, 8), "guided"), train, 8, checkpoints)["best"]
    at_cost = [picks[bisect([spent[folds] for folds in checkpoints], cost + 1e-9) - 1] for cost in COSTS]
    return np.log([(task.regret(pick) if pick else 1.0) + REGRET_FLOOR for pick in at_cost])
