"""Three ways to run a generational swarm on Tune, and how busy each keeps four workers.

Run it as `python -m benchmarks.worker_designs`. A job sleeps for half a second, so that the cores don't limit the
workers. The first generations are start-up, and left out.
"""

import os
import tempfile
import time
from pathlib import Path

import ray
from ray import tune
from ray.tune.search import ConcurrencyLimiter

from benchmarks.harness import read_lines, summary_of, write_config
from flocktune.cluster.connection import connect
from flocktune.orchestrator import SwarmSearch, SwarmSettings
from flocktune.search_spaces import Space, Uniform
from flocktune.trainer.user_code.resolver import Resolver

WORKERS, PARTICLES, GENERATIONS, START_UP, JOB_SECONDS = 4, 8, 12, 4, 0.5
OBJECTIVE = f"""
import json, os, pathlib, time

def score(params, fold):
    started = time.time()
    time.sleep({JOB_SECONDS})
    with pathlib.Path(__file__).with_name("calls.jsonl").open("a") as file:
        file.write(json.dumps({{"started": started, "ended": time.time(), "pid": os.getpid()}}) + "\\n")
    return params["x"]
"""


def chained_trials(folder):
    search = {"strategy": "classic", "particles": PARTICLES, "folds": 1, "max_evaluations": PARTICLES * GENERATIONS}
    settings = {"space": {"x": {"uniform": [0, 1]}}, "search": search, "cluster": {"workers": WORKERS}}
    config = write_config(folder, objective={"function": "objective.py:score"}, **settings)
    summary_of("search", config, "--run-dir", folder / "run")


def a_trial_for_each_job(folder):
    with connect(None, WORKERS):
        fit(folder, lambda config: {"score": Resolver().function("objective.py:score", folder)(config, 0)})


def light_trials_and_lasting_actors(folder):
    @ray.remote(num_cpus=0)
    class Pool:
        """Threads stand for the lasting workers, so that dispatching to them costs as little as it can."""

        def score(self, config):
            return self.function(config, 0)

        def load(self):
            self.function = Resolver().function("objective.py:score", folder)

    with connect(None, WORKERS):
        pool = Pool.options(max_concurrency=WORKERS).remote()
        ray.get(pool.load.remote())
        fit(folder, lambda config: {"score": ray.get(pool.score.remote(config))})


def fit(folder, trainable):
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    swarm = SwarmSearch(Space({"x": Uniform(0, 1)}), "score", "max", strategy="classic", swarm=SwarmSettings(PARTICLES))
    # The limiter keeps as many trials pending as there are workers.
    config = tune.TuneConfig(
        search_alg=ConcurrencyLimiter(swarm, WORKERS), num_samples=PARTICLES * GENERATIONS, reuse_actors=True
    )
    tune.Tuner(trainable, tune_config=config, run_config=tune.RunConfig(storage_path=str(folder), verbose=0)).fit()


if __name__ == "__main__":
    lines = []
    for design in (chained_trials, a_trial_for_each_job, light_trials_and_lasting_actors):
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "objective.py").write_text(OBJECTIVE)
            started = time.perf_counter()
            design(Path(scratch))
            calls = read_lines(Path(scratch) / "calls.jsonl")[START_UP * PARTICLES :]
        busy = len(calls) * JOB_SECONDS / (calls[-1]["ended"] - calls[0]["started"]) / WORKERS
        lines.append(f"{design.__name__}: {busy:.0%} busy, {time.perf_counter() - started:.0f} s in all")
    print("\n".join(lines))
