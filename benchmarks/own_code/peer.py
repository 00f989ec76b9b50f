"""Ray Tune with Optuna and ASHA, at its quickest: reused actors, and no loggers. Run it in a project's folder."""

import json
import os
import sys
from pathlib import Path

os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"

from ray import cloudpickle, tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from flocktune.cluster.connection import connect
from flocktune.trainer.user_code.resolver import Resolver


def main():
    config, storage = json.loads(Path("search.yaml").read_text()), Path("tune").absolute()
    objective, workers = config["objective"], config["cluster"]["workers"]
    function = Resolver().function(objective["function"], Path.cwd())
    cloudpickle.register_pickle_by_value(sys.modules[function.__module__])
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(workers)
    steps = objective.get("max_steps")
    with connect(None, workers):
        if tune.Tuner.can_restore(storage / "search"):
            tuner = tune.Tuner.restore(str(storage / "search"), function, resume_errored=True)
        else:
            search = tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=OptunaSearch(seed=0),
                scheduler=steps and ASHAScheduler(max_t=steps, grace_period=2, reduction_factor=3),
                num_samples=config["search"]["max_evaluations"],
                max_concurrent_trials=workers,
                reuse_actors=True,
            )
            run = tune.RunConfig(
                "search",
                str(storage),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
                failure_config=tune.FailureConfig(max_failures=3),
            )
            space = {name: tune.uniform(*entry["uniform"]) for name, entry in config["space"].items()}
            tuner = tune.Tuner(function, param_space=space, tune_config=search, run_config=run)
        tuner.fit()


if __name__ == "__main__":
    main()
