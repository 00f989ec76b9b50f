"""What the guided swarm itself costs the driver."""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.swarm.problems import FAMILIES, FOLDS, Task, task_rng
from flocktune.orchestrator import Job, Study
from flocktune.orchestrator.core.records import Record


@dataclass(frozen=True)
class Case:
    family: str
    jobs: int = 300
    workers: int = 8
    folds: int = FOLDS
    objectives: int = 1
    max_steps: int | None = None


# With one fold, every job is a move of a particle, which costs the most.
CASES = [
    Case("smooth"),
    Case("20-d"),
    Case("20-d", 15_000, 2048),
    Case("10-d", max_steps=50),
    Case("10-d", folds=1, max_steps=50),
    Case("10-d", folds=1, objectives=2),
    Case("10-d", folds=1, objectives=4),
]


@dataclass(frozen=True)
class Overhead:
    milliseconds_per_fold: float  # ask and tell
    milliseconds_per_report: float
    restore_seconds: float


def measure_overhead(case: Case) -> Overhead:
    """CPU time of the study's calls in a whole search, and of rebuilding it from its records up to a new job."""
    # Tasks of one family share their space, and each has its own optimum, so as objectives they conflict.
    tasks = {f"score{seed}": FAMILIES[case.family](task_rng(case.family, seed)) for seed in range(case.objectives)}
    make = partial(Study, tasks["score0"].space, dict.fromkeys(tasks, "max"), case.folds, max_steps=case.max_steps)
    records: list[Record] = []
    seconds = _time_search(make(on_record=records.append), tasks, case)

    records = json.loads(json.dumps(records))
    started = time.process_time()
    study = make(records=records)
    for _ in range(len(study.history.in_flight) + 1):
        study.ask()
    restoring = time.process_time() - started
    return Overhead(
        1000 * sum(seconds["ask"] + seconds["tell"]) / case.jobs, 1000 * fmean(seconds["report"] or [0]), restoring
    )


def _time_search(study: Study, tasks: dict[str, Task], case: Case) -> dict[str, list[float]]:
    """By method, the CPU seconds of each call. The jobs in flight take turns, a step at a time."""

    def timed(method: Callable[..., Any], *arguments: Any) -> Any:
        started = time.process_time()
        result = method(*arguments)
        seconds[method.__name__].append(time.process_time() - started)
        return result

    seconds: dict[str, list[float]] = defaultdict(list)
    running: deque[tuple[Job, dict[str, float], float, int]] = deque()
    rng, last = np.random.default_rng(0), case.max_steps or 1
    while len(seconds["tell"]) < case.jobs:
        while len(running) < case.workers and (job := timed(study.ask)):
            finals = {name: task.train(job.params, job.fold)[0] for name, task in tasks.items()}
            running.append((job, finals, rng.lognormal(-2, 0.3), 1))
        job, finals, lag, step = running.popleft()
        scores = {name: final - lag * (step**-0.5 - last**-0.5) for name, final in finals.items()}
        if case.max_steps and timed(study.report, job, step, scores) and step < last:
            running.append((job, finals, lag, step + 1))
        else:
            timed(study.tell, job, scores)
    return seconds
