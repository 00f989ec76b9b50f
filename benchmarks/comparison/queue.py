"""Computes the traces that aren't cached yet."""

import os
import sys
import time
import traceback
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from benchmarks.comparison.cache import cached, read
from benchmarks.comparison.suite import Run


def run_missing(runs: Iterable[Run], data: Path, processes: int = 1) -> int:
    """Stage by stage, and task by task within each. Returns how many failed."""
    ordered = sorted(runs, key=lambda run: (run.stage, run.number))
    missing = {run.key: run for run in ordered if read(run.key) is None}
    use_one_thread()
    with ProcessPoolExecutor(processes, initializer=use_one_thread) as pool:
        return sum(not done for done in pool.map(_run, missing, missing.values(), [data] * len(missing)))


def use_one_thread() -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # for torch, and the peers' own processes
    threadpool_limits(1)


def _run(key: str, run: Run, data: Path) -> bool:
    def compute() -> dict[str, object]:
        started = _cpu_seconds()
        return {"trace": run.suite.simulate(run, data), "cpu_seconds": _cpu_seconds() - started}

    try:
        seconds = cached(key, compute)["cpu_seconds"]
    except Exception:  # one peer's failure shouldn't cost the others their hours
        print(f"{key} failed\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        return False
    print(f"{time.strftime('%X')} {key}: {seconds:.1f} CPU s", file=sys.stderr, flush=True)
    return True


def _cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
