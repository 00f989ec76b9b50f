"""flocktune and its peers behind the simulation's interface."""

import math
from dataclasses import dataclass, field

import numpy as np
import optuna
from cmaes import CMA

import benchmarks.swarm.optuna_peers  # noqa: F401 (silences Optuna)
from benchmarks.blackbox.simulation import Clock
from benchmarks.blackbox.tasks import Task
from benchmarks.environments.remote import Remote
from flocktune.orchestrator import Study
from flocktune.orchestrator.core.budget import Budget
from flocktune.search_spaces import Choice, Integer, LogUniform


@dataclass(frozen=True)
class Setup:
    task: Task
    seed: int
    evaluations: int | None = None  # the budget, for a peer whose settings depend on it
    seconds: float | None = None
    clock: Clock = field(default_factory=Clock)


class Flocktune:
    def __init__(self, setup, knows_deadline=False):
        self._clock, self._deadline = setup.clock, setup.seconds if knows_deadline else None
        budget = Budget(max_time=self._deadline)
        self.study = Study(setup.task.space, setup.task.mode, seed=setup.seed, budget=budget, clock=setup.clock)

    def ask(self):
        if self._deadline and self._clock() >= self._deadline:
            # Like a user who resumes with more time. Otherwise no ratio above 1 could be measured.
            self._deadline = 2 * self._clock()
            self.study.budget = Budget(max_time=self._deadline)
        return (job, job.params) if (job := self.study.ask()) else None

    def tell(self, job, score):
        self.study.tell(job, score)


class Optuna:
    """Conditions are define-by-run. With `flat`, every trial draws every parameter, and the inactive are ignored."""

    def __init__(self, setup, sampler, flat=False, **options):
        self._space, self._flat, mode = setup.task.space, flat, setup.task.mode
        directions = [f"{each}imize" for each in (mode.values() if isinstance(mode, dict) else [mode])]
        self._study = optuna.create_study(directions=directions, sampler=sampler(seed=setup.seed, **options))

    def ask(self):
        trial, values = self._study.ask(), {}
        for name, parameter in self._space.parameters.items():
            if self._flat or not self._space.rules_out(name, values):
                values[name] = _suggest(trial, name, parameter)
        return trial, self._space.params_with(values)

    def tell(self, trial, score):
        # On the scale on which the hypervolume is measured, which a model also fits far better.
        self._study.tell(trial, [score["accuracy"], math.log(score["seconds"])] if isinstance(score, dict) else score)


def _suggest(trial, name, parameter):
    if isinstance(parameter, Choice):
        return trial.suggest_categorical(name, parameter.options)
    if isinstance(parameter, Integer) and parameter.log and isinstance(trial.study.sampler, optuna.samplers.GPSampler):
        # Its line search over thousands of integers would take three quarters of its time.
        return round(trial.suggest_float(name, parameter.low, parameter.high, log=True))
    if isinstance(parameter, Integer):
        return trial.suggest_int(name, parameter.low, parameter.high, log=parameter.log)
    return trial.suggest_float(name, parameter.low, parameter.high, log=isinstance(parameter, LogUniform))


class CmaEs:
    """IPOP-CMA-ES for one worker, minimizing: each restart is from a random point, with twice the population."""

    def __init__(self, setup, sigma):
        self._space, self._sigma, self._rng = setup.task.space, sigma, np.random.default_rng(setup.seed)
        self._start(np.full(self._space.dimensions, 0.5), None)

    def _start(self, mean, population):
        bounds, seed = np.tile([0.0, 1.0], (len(mean), 1)), int(self._rng.integers(2**31))
        self._cma, self._generation = CMA(mean, self._sigma, bounds, seed=seed, population_size=population), []

    def ask(self):
        return (position := self._cma.ask()), self._space.decode(position)

    def tell(self, position, score):
        self._generation.append((position, score))
        if len(self._generation) == self._cma.population_size:
            self._cma.tell(self._generation)
            self._generation = []
            if self._cma.should_stop():
                self._start(self._rng.uniform(0.1, 0.9, len(position)), 2 * self._cma.population_size)


def smac(setup, retrain_after):
    return Remote("smac", setup.task.space, seed=setup.seed, budget=setup.evaluations, retrain_after=retrain_after)
