"""Which optimizers run on which tasks."""

from bisect import bisect_right
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from optuna.samplers import GPSampler, NSGAIISampler, TPESampler

from benchmarks.blackbox import rbv2
from benchmarks.blackbox.optimizers import CmaEs, Flocktune, Optuna, Setup, smac
from benchmarks.blackbox.reference import reference
from benchmarks.blackbox.simulation import simulate
from benchmarks.blackbox.tasks import FAMILIES
from benchmarks.comparison.suite import Plan, Run, Stage, Suite, Trace, spaced

TIME_BUDGET = 50  # on the clock, in units of the task's median training
OURS = {"guided": Flocktune, "guided-max-time": partial(Flocktune, knows_deadline=True)}
TPE = {
    "tpe": partial(Optuna, sampler=TPESampler, multivariate=False, constant_liar=True),
    "tpe-multivariate": partial(Optuna, sampler=TPESampler, multivariate=True, group=True, constant_liar=True),
}
CMA_ES = {f"cma-es-{sigma}": partial(CmaEs, sigma=sigma) for sigma in (0.1, 0.2)}  # first step, as a share of the range
NSGA_II = {f"nsga-ii-{size}": partial(Optuna, sampler=NSGAIISampler, population_size=size) for size in (8, 16, 32)}
ENTRANTS = {
    **OURS,
    **TPE,
    **CMA_ES,
    **NSGA_II,
    # On XGBoost's tuning tasks a flat space beat define-by-run, and telling it that there is no noise helped again.
    "gp": partial(Optuna, sampler=GPSampler, flat=True, deterministic_objective=True),
    "smac": partial(smac, retrain_after=8),  # its default
    "smac-refit-2": partial(smac, retrain_after=2),
}


def by_evaluations(run: Run, data: Path) -> Trace:
    """Durations are log-normal whatever the setting, so that only evaluations count."""
    task, rng = FAMILIES[run.family](data, run.index), np.random.default_rng(run.index)
    setup = Setup(task, run.index, evaluations=run.plan.budget)
    optimizer = ENTRANTS[run.plan.entrant](setup)
    stream = simulate(optimizer, task, run.workers, lambda params: rng.lognormal(0, 0.3), setup.clock)
    scores = list(islice(stream, run.plan.budget))
    return {"seen": [task.log_regret(scores[:count]) for count in run.checkpoints]}


def by_seconds(run: Run, data: Path) -> Trace:
    task, unit = FAMILIES[run.family](data, run.index), reference(data, rbv2.OPENML_IDS[run.index]).median_seconds
    setup = Setup(task, run.index, seconds=TIME_BUDGET * unit)
    scores, times = [], []
    for score in simulate(ENTRANTS[run.plan.entrant](setup), task, run.workers, task.seconds, setup.clock):
        if setup.clock.now > run.plan.budget * unit:
            break
        scores.append(score)
        times.append(setup.clock.now / unit)
    return {"seen": [task.log_regret(scores[: bisect_right(times, each)]) for each in run.checkpoints]}


_conditions = [
    Plan("guided", 400, 20),
    *(Plan(name, 200, 20) for name in TPE),
    Plan("gp", 50, 10, Stage.SLOW),
    Plan("gp", 200, 10, Stage.SLOWER),
    *(Plan("smac", budget, 10, Stage.SLOW) for budget in (50, 200)),
    Plan("smac-refit-2", 50, 10, Stage.SLOWEST),
]
# 12 tasks are the held-out functions once each, and 24 are two instances of each.
_bbob = [
    *(Plan("guided", 100 * size, 24, families=[f"bbob-{size}"]) for size in (5, 10)),
    *(Plan(name, 50 * size, 24, families=[f"bbob-{size}"]) for name in TPE | CMA_ES for size in (5, 10)),
    Plan("gp", 60, 12, Stage.SLOW, ["bbob-5"]),
    Plan("gp", 120, 12, Stage.SLOW, ["bbob-10"]),
    Plan("gp", 250, 10, Stage.SLOWER, ["bbob-5"]),
    Plan("gp", 500, 10, Stage.SLOWEST, ["bbob-10"]),
]
_front = [
    Plan("guided", 300, 20),
    *(Plan(name, 150, 20) for name in TPE | NSGA_II),
    Plan("gp", 50, 10, Stage.SLOW),
    Plan("gp", 150, 10, Stage.SLOWER),
]
_time = [*(Plan(name, 2 * TIME_BUDGET, 20) for name in OURS), *(Plan(name, TIME_BUDGET, 20) for name in TPE)]
SUITES = {
    suite.name: suite
    for suite in [
        Suite("conditions", ["xgboost"], [4], spaced(2, 400, 50, 50, 200), _conditions, OURS, by_evaluations),
        Suite("bbob", ["bbob-5", "bbob-10"], [1], spaced(2, 1000, 60, 60, 120, 250, 500), _bbob, OURS, by_evaluations),
        Suite("front", ["xgboost-front"], [4], spaced(2, 300, 50, 50, 150), _front, OURS, by_evaluations),
        Suite("time", ["xgboost"], [4], spaced(1, 100, 50, TIME_BUDGET), _time, OURS, by_seconds),
    ]
}
