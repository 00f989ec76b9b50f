"""flocktune and its peers behind the simulation's interface."""

import math

import optuna
from optuna.trial import TrialState

from benchmarks.environments.remote import Remote
from benchmarks.swarm.optuna_peers import decode, distributions
from flocktune.orchestrator import Study


class Flocktune:
    def __init__(self, task, seed, workers, stops=True):
        self.study = Study(task.space, seed=seed, max_steps=task.steps if stops else None)
        self._steps = task.steps

    def ask(self):
        return (job, job.params, 0) if (job := self.study.ask()) else None

    def report(self, job, step, score):
        goes_on = math.isfinite(score) and self.study.report(job, step, score) and step < self._steps
        if not goes_on:
            self.study.tell(job, score)
        return goes_on


class Tpe:
    """`first` is the step of the pruner's first rung. Sampling each parameter alone did better on the tuning tasks."""

    def __init__(self, task, seed, workers, pruner, first=1):
        pruners = {
            "hyperband": optuna.pruners.HyperbandPruner(first, task.steps, 3),
            "asha": optuna.pruners.SuccessiveHalvingPruner(first, 3),
        }
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True, multivariate=False)
        # Hyperband's brackets depend on the study's name.
        self._study = optuna.create_study(
            study_name=str(seed), direction="maximize", sampler=sampler, pruner=pruners[pruner]
        )
        self._task, self._distributions = task, distributions(task.space)
        self._rungs = {first * 3**level for level in range(5)}

    def ask(self):
        trial = self._study.ask(self._distributions)
        return trial, decode(self._task.space, trial.params), 0

    def report(self, trial, step, score):
        if step == self._task.steps and math.isfinite(score):
            self._study.tell(trial, score)
            return False
        if step in self._rungs or not math.isfinite(score):  # no other step decides anything
            trial.report(score, step)
            if not math.isfinite(score) or trial.should_prune():
                self._study.tell(trial, state=TrialState.PRUNED)
                return False
        return True


def remote(task, seed, workers, peer, **options):
    """DEHB and Syne Tune pause jobs, and resume them from their checkpoints at no cost."""
    return Remote(peer, task.space, seed=seed, steps=task.steps, **options)
