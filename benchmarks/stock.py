"""The peer: Ray Tune, OptunaSearch, a pruner, actor reuse and the MLflow callback, as a good engineer would join them.

    python -m benchmarks.stock CONFIG FOLDER

It reads flocktune's own config, so both search the same space on the same folds. The built-in model is the plain
PyTorch one. A folder that holds an experiment is restored. Each fold that reaches the driver goes to reached.jsonl,
and what Tune knows at the end to final.json. A file named `stop` in the folder ends the search.
"""

import json
import math
import os
import sys
import time
from pathlib import Path
from statistics import fmean

import optuna
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch

from flocktune.cluster.connection import connect
from flocktune.orchestrator.config.binding import TrainerSettings
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.tracking.location import NO_TELEMETRY
from flocktune.search_spaces import LogUniform, Simplex
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.settings import ModelSettings, TrainingSettings
from flocktune.trainer.user_code.resolver import Resolver

ROOT = Path(__file__).resolve().parents[1]


def param_space(space):
    domains = {}
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Simplex):
            domains |= {f"{name}_{each}": tune.uniform(1e-6, 1) for each in parameter.names}
        else:
            domain = tune.loguniform if isinstance(parameter, LogUniform) else tune.uniform
            domains[name] = domain(parameter.low, parameter.high)
    return domains


def params_of(space, config):
    params = {}
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Simplex):
            # Normalized exponential draws are uniform over the simplex.
            draws = {each: 1e-12 - math.log(config[f"{name}_{each}"]) for each in parameter.names}
            params[name] = {each: draw / sum(draws.values()) for each, draw in draws.items()}
        else:
            params[name] = config[name]
    return params


def fold_function(config, dataset, device):
    if config.objective:
        function = Resolver().function(config.objective.function, config.objective.directory)
        return lambda params, fold: {"score": function(params, fold)}
    import torch

    from benchmarks.plain_model import PlainTrainer

    torch.set_num_threads(1)
    trainer = PlainTrainer(dataset, device)
    defaults = TrainerSettings(config.model or ModelSettings(), config.training or TrainingSettings())

    def train(params, fold):
        settings = defaults.with_params(params)
        try:
            return trainer.train_fold(settings.model, settings.training, fold, int.from_bytes(os.urandom(3)))
        except FloatingPointError:
            return {"score": 0.0}

    return train


class CrossValidation(tune.Trainable):
    """A step is a fold, so that the pruner can end a trial after any of them."""

    def setup(self, config, settings, dataset, device):
        self.space, self.folds = space_from_spec(settings.space), settings.search.folds
        self.train_fold, self.scores = fold_function(settings, dataset, device), []

    def reset_config(self, new_config):
        self.scores = []
        return True

    def step(self):
        metrics = self.train_fold(params_of(self.space, self.config), len(self.scores))
        self.scores.append(metrics["score"])
        fold_metrics = {f"fold_{name}": value for name, value in metrics.items()}
        return {**fold_metrics, "score": fmean(self.scores), "done": len(self.scores) == self.folds}

    def save_checkpoint(self, checkpoint_dir):
        return {"scores": self.scores}

    def load_checkpoint(self, checkpoint):
        self.scores = checkpoint["scores"]


class Recorder(tune.Callback):
    def __init__(self, folder, space):
        self.path, self.space, self.folds = folder / "reached.jsonl", space, 0

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.folds += 1
        fold = {
            "time": time.time(),
            "params": params_of(self.space, trial.config),
            "fold": result["training_iteration"] - 1,
        }
        fold |= {"score": result["fold_score"], "epochs": result.get("fold_epochs")}
        with self.path.open("a") as file:
            file.write(json.dumps(fold) + "\n")


class Limit(tune.Stopper):
    def __init__(self, folder, recorder, folds):
        self.path, self.recorder, self.folds = folder / "stop", recorder, folds or math.inf

    def __call__(self, trial_id, result):
        return False

    def stop_all(self):
        return self.recorder.folds >= self.folds or self.path.exists()


def main(config_path, folder):
    config, dataset = load_config(config_path, {}), None
    if config.data:
        from flocktune.trainer.data.dataset import prepare_dataset

        dataset = prepare_dataset(config.data, config.search.folds, config.seed)
    space, search = space_from_spec(config.space), config.search
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(NO_TELEMETRY, PYTHONPATH=str(ROOT), TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
    # Only the fault benchmark asks for checkpoints: in the others they would just slow the peer.
    durable = "checkpoint_every" in search.model_fields_set
    if durable:
        os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = str(math.ceil(search.checkpoint_every))
    with connect(None, config.cluster.workers) as nodes:
        shape = config.cluster.request().size(nodes)
        device = "cuda" if shape.gpus else "cpu"
        trainable = tune.with_parameters(CrossValidation, settings=config, dataset=dataset, device=device)
        trainable = tune.with_resources(trainable, shape.resources)
        recorder = Recorder(folder, space)
        sampler = optuna.samplers.TPESampler(seed=config.seed, multivariate=True, constant_liar=True)
        tuner = tune.Tuner(
            trainable,
            param_space=param_space(space),
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                # A trial more than the workers is always pending, so that Tune keeps its actors.
                search_alg=ConcurrencyLimiter(OptunaSearch(sampler=sampler), shape.count + 1),
                scheduler=ASHAScheduler(max_t=search.folds, grace_period=1, reduction_factor=2),
                num_samples=search.max_evaluations or -1,
                time_budget_s=search.max_time,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(folder),
                verbose=0,
                stop=Limit(folder, recorder, search.max_folds),
                callbacks=[
                    recorder,
                    MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name=config.name),
                ],
                failure_config=tune.FailureConfig(max_failures=search.retries),
                checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=int(durable), checkpoint_at_end=False),
            ),
        )
        if tune.Tuner.can_restore(folder / "tune") and list(folder.glob("tune/experiment_state-*")):
            tuner = tune.Tuner.restore(
                str(folder / "tune"), trainable, resume_errored=True, param_space=param_space(space)
            )
        results = [each for each in tuner.fit() if each.config and "training_iteration" in (each.metrics or {})]
    final = [{"params": params_of(space, each.config), "folds": each.metrics["training_iteration"]} for each in results]
    (folder / "final.json").write_text(json.dumps(final))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
