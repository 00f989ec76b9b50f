"""Which methods run on which tasks, and the traces that they leave."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

import numpy as np

import flocktune.orchestrator.core.strategies
from benchmarks.swarm import optuna_peers
from benchmarks.swarm.lcbench import lcbench_task
from benchmarks.swarm.methods import CmaEs, Flocktune, Method, Setup
from benchmarks.swarm.problems import FAMILIES, FOLDS, Task, task_rng
from benchmarks.swarm.simulation import simulate
from flocktune.search_spaces.parameters import Array

BUDGETS = (150, 500, 1500)
CHECKPOINTS = sorted({*np.geomspace(10, 1500, 56).round().astype(int).tolist(), *BUDGETS})
# A seed fixes a task and a search's random streams. The strategy was tuned on seeds below HELD_OUT.
HELD_OUT = 12
SEEDS = {8: (4, 3), 32: (2, 2), 128: (2, 2)}  # by workers: how many, and how many of them for slow peers
REGRET_FLOOR = 1e-4  # a hundredth of a point of accuracy, below which no gain counts
CACHE = Path(__file__).resolve().parents[2] / ".cache" / "swarm"


@dataclass(frozen=True)
class Entrant:
    make: Callable[[Setup], Method]
    max_folds: int = max(BUDGETS)
    max_workers: int = 128
    slow: bool = False  # runs on the first few seeds only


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


def log_regrets(family: str, workers: int, first_seed: int, lcbench: Path) -> dict[str, Array]:
    """By "method/rule of picking": a row for each seed, and a column for each checkpoint."""
    found = {}
    for name, entrant in ENTRANTS.items():
        if workers <= entrant.max_workers:
            seeds = range(first_seed, first_seed + SEEDS[workers][entrant.slow])
            traces = [trace(name, family, seed, workers, lcbench) for seed in seeds]
            for rule in traces[0]:
                found[f"{name}/{rule}"] = np.log(np.array([each[rule] for each in traces]) + REGRET_FLOOR)
    return found


def trace(name: str, family: str, seed: int, workers: int, lcbench: Path) -> dict[str, list[float]]:
    """By rule of picking, the regret of the pick at each checkpoint. Having no pick yet counts as a regret of 1."""
    entrant = ENTRANTS[name]
    version = strategies_version() if getattr(entrant.make, "func", None) is Flocktune else ""
    path = CACHE / f"{name}{version}" / f"{family}-{seed}-{workers}.json"
    if not path.exists():
        task, started = make_task(family, seed, lcbench), time.process_time()
        method = entrant.make(Setup(task.space, FOLDS, seed, workers))
        checkpoints = [folds for folds in CHECKPOINTS if folds <= entrant.max_folds]
        picks = simulate(method, lambda job: task.train(job.params, job.fold), workers, checkpoints)
        regrets = {rule: [task.regret(pick) if pick else 1.0 for pick in picks[rule]] for rule in picks}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        draft.write_text(json.dumps({"regrets": regrets, "cpu_seconds": time.process_time() - started}))
        draft.replace(path)
    return dict(json.loads(path.read_text())["regrets"])


@cache
def strategies_version() -> str:
    """Our own traces go stale whenever a strategy is edited. The peers' stay until the cache is deleted."""
    sources = sorted(Path(flocktune.orchestrator.core.strategies.__file__).parent.glob("*.py"))
    return "-" + sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
