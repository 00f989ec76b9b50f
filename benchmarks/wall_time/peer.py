"""Ray Tune with Optuna and ASHA, with reused actors and no loggers. Run it in a project's folder."""

import json
import os
import sys
from pathlib import Path

os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"

from optuna.samplers import TPESampler
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.wall_time import cnn
from flocktune.cluster.connection import connect

DOMAINS = {
    "uniform": lambda bounds: tune.uniform(*bounds),
    "loguniform": lambda bounds: tune.loguniform(*bounds),
    "choice": tune.choice,
}


def main():
    config, first_rung = json.loads(Path("search.yaml").read_text()), int(sys.argv[1])
    workers = config["cluster"]["workers"]
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(workers)
    search = tune.TuneConfig(
        metric="loss",
        mode="min",
        search_alg=OptunaSearch(sampler=TPESampler(seed=config["seed"], multivariate=False, constant_liar=True)),
        scheduler=ASHAScheduler(max_t=cnn.STEPS, grace_period=first_rung, reduction_factor=3),
        num_samples=-1,
        max_concurrent_trials=workers,
        reuse_actors=True,
    )
    space = {name: DOMAINS[kind](value) for name, entry in config["space"].items() for kind, value in entry.items()}
    with connect(None, workers):
        run = tune.RunConfig("search", str(Path("tune").absolute()), verbose=0)
        tune.Tuner(cnn.train, param_space=space, tune_config=search, run_config=run).fit()


if __name__ == "__main__":
    main()
