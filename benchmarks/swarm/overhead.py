"""What the guided swarm itself costs the driver."""

import json
import time
from dataclasses import dataclass

from benchmarks.swarm.methods import Flocktune, Setup
from benchmarks.swarm.problems import FAMILIES, FOLDS, task_rng
from benchmarks.swarm.simulation import simulate
from flocktune.orchestrator import Job
from flocktune.orchestrator.core.records import Record


@dataclass(frozen=True)
class Overhead:
    milliseconds_per_fold: float
    restore_seconds: float


def measure_overhead(family: str, folds: int, workers: int) -> Overhead:
    """CPU time of a whole search less its trainings, and of rebuilding the study from its records up to a new job."""
    task, training = FAMILIES[family](task_rng(family, 0)), 0.0
    setup = Setup(task.space, FOLDS, 0, workers)

    def train(job: Job) -> tuple[float, float]:
        nonlocal training
        started = time.process_time()
        result = task.train(job.params, job.fold)
        training += time.process_time() - started
        return result

    records: list[Record] = []
    method = Flocktune(setup, "guided", on_record=records.append)
    started = time.process_time()
    simulate(method, train, workers, [folds])
    searching = time.process_time() - started - training

    records = json.loads(json.dumps(records))
    started = time.process_time()
    study = Flocktune(setup, "guided", records=records).study
    for _ in range(len(study.history.in_flight) + 1):
        study.ask()
    return Overhead(1000 * searching / folds, time.process_time() - started)
