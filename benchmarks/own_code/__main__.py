"""A user's function under flocktune, and under Tune with Optuna and ASHA, on the same script and cores.

python -m benchmarks.own_code [jobs] [reports] [kills] [memory]
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import mean, median

import psutil

from benchmarks.harness import FLOCKTUNE, alive, descendants, kill, launch, read_lines, wait_until, write_config

ROOT = Path(__file__).parents[2]
SYSTEMS = ("flocktune", "tune")
REPEATS = 3


class Project:
    def __init__(self, folder, system, function, evaluations, workers, max_steps=None, **script):
        self.folder, self.system = Path(tempfile.mkdtemp(dir=folder)), system
        shutil.copy(Path(__file__).with_name("scripts.py"), self.folder)
        write_config(
            self.folder,
            objective={"function": f"scripts.py:{function}", "max_steps": max_steps},
            space={"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}},
            search={"max_evaluations": evaluations, "finalists": 1},
            cluster={"workers": workers},
        )
        self.environment = os.environ | {
            name.upper(): str(value) for name, value in (script | {"workers": workers}).items()
        }

    def start(self):
        command, environment = [FLOCKTUNE, "search", "search.yaml", "--run-dir=run", "--resume"], self.environment
        if self.system == "tune":
            command, environment = (
                [sys.executable, "-m", "benchmarks.own_code.peer"],
                environment | {"PYTHONPATH": ROOT},
            )
        with (self.folder / "output.log").open("a") as log:
            return launch(*command, cwd=self.folder, env=environment, stdout=log, stderr=subprocess.STDOUT)

    def finish(self, driver=None):
        if (driver or self.start()).wait():
            raise RuntimeError((self.folder / "output.log").read_text()[-3000:])
        return self.entries()

    def entries(self):
        return read_lines(self.folder / "epochs.jsonl")


def compared(measure):
    figures = {system: sorted(measure(system) for _ in range(REPEATS)) for system in SYSTEMS}
    ratio = round(median(figures["flocktune"]) / median(figures["tune"]), 2)
    return {system: [round(each, 2) for each in runs] for system, runs in figures.items()} | {"ratio": ratio}


def jobs(folder):
    """Milliseconds of a worker's time for each job, outside the function."""

    def overhead(workers, system):
        calls = Project(folder, system, "only_returns", 100 * workers, workers, epoch_seconds=0.1).finish()
        # Over all the workers' time once they have started, so that one which is replaced or idle counts too.
        first = sorted({each["pid"]: each["started"] for each in reversed(calls)}.values())[workers - 1]
        steady = [each for each in calls if each["started"] >= first]
        span = max(each["ended"] for each in steady) - first
        return 1000 * (workers * span - sum(each["ended"] - each["started"] for each in steady)) / len(steady)

    return {f"workers: {workers}": compared(partial(overhead, workers)) for workers in (1, 2)}


def reports(folder):
    """Milliseconds within a call of `report`."""

    def overhead(max_steps, system):
        function, evaluations = "with_job" if system == "flocktune" else "with_tune", 60 if max_steps else 12
        calls = Project(folder, system, function, evaluations, 2, max_steps, epochs=50, epoch_seconds=0.05).finish()
        return 1000 * mean(seconds for each in calls for seconds in each["reports"])

    return {f"max_steps: {max_steps}": compared(partial(overhead, max_steps)) for max_steps in (None, 50)}


def kills(folder, count=10, workers=2):
    """SIGKILL to every process at once, with a checkpoint after each epoch."""

    def endure(system):
        project = Project(folder, system, "checkpointing", 40, workers, 20, epochs=20, epoch_seconds=0.5, megabytes=1)
        project.environment["TUNE_GLOBAL_CHECKPOINT_S"] = "1"  # or Tune would lose the last ten seconds
        rng, times = random.Random(0), []
        for _ in range(count):
            before, driver = len(project.entries()), project.start()
            wait_until(
                lambda before=before, driver=driver: len(project.entries()) >= before + 4 or driver.poll() is not None
            )
            if driver.poll() is not None:
                project.finish(driver)
                raise RuntimeError(f"{system} ended after {len(times)} kills")
            time.sleep(rng.uniform(0, 3))
            kill(processes := [psutil.Process(driver.pid), *descendants(driver)], signal.SIGKILL)
            wait_until(lambda processes=processes: not alive(processes))
            times.append(time.time())
        seen, repeated = set(), Counter()
        for each in project.finish():
            job = json.dumps(each["params"], sort_keys=True)
            repeated[job, sum(each["time"] > kill for kill in times)] += (job, each["epoch"]) in seen
            seen.add((job, each["epoch"]))
        return {
            "epochs repeated for each job in flight": repeated.total() / (count * workers),
            "the most, for one job and kill": max(repeated.values()),
        }

    return {system: endure(system) for system in SYSTEMS[::-1]}


def memory(folder, workers=8):
    """The driver's peak resident memory in MB, while each of eight jobs saves two checkpoints."""

    def peak(system, megabytes):
        project = Project(
            folder, system, "checkpointing", workers, workers, epochs=2, epoch_seconds=20, megabytes=megabytes
        )
        driver, most = project.start(), 0
        while driver.poll() is None:
            status = Path(f"/proc/{driver.pid}/status").read_text()
            most = max([most, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
            time.sleep(0.2)
        epochs = len(project.finish(driver))
        shutil.rmtree(project.folder)
        assert epochs == 2 * workers
        return round(most / 1000)

    return {system: {f"{size} MB each": peak(system, size) for size in (0, 1024)} for system in SYSTEMS}


def main():
    parts = {"jobs": jobs, "reports": reports, "kills": kills, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(name, json.dumps(parts[name](scratch), indent=2), flush=True)


if __name__ == "__main__":
    main()
