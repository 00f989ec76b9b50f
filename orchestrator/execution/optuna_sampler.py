"""The swarm as an Optuna sampler."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from flocktune.orchestrator.core.goals import Goals, Mode
from flocktune.orchestrator.core.history import Job
from flocktune.orchestrator.core.strategies import DEFAULT_STRATEGY
from flocktune.orchestrator.core.strategies.base import SwarmSettings
from flocktune.orchestrator.core.study import Study
from flocktune.search_spaces import Choice, Integer, LogUniform, Parameter, Uniform

Distributions = dict[str, BaseDistribution]


class SwarmSampler(optuna.samplers.BaseSampler):
    """Steers the parameters that all completed trials have. Others, and those of the first trial, are drawn at random.

    Trials that it didn't propose itself, such as those of a study that was loaded, steer it too. A study may have
    up to four objectives.
    """

    def __init__(self, seed: int = 0, strategy: str = DEFAULT_STRATEGY, swarm: SwarmSettings | None = None) -> None:
        self._seed, self._strategy, self._swarm = seed, strategy, swarm
        self._random, self._lock = optuna.samplers.RandomSampler(seed), threading.Lock()
        self._distributions: Distributions = {}
        self._study: Study | None = None
        self._jobs: dict[int, Job] = {}  # by trial
        self._read: set[int] = set()  # the trials whose scores the study has

    def __reduce__(self) -> tuple[Any, ...]:
        """Optuna's users pickle a study with its sampler. The copy learns from the study's trials."""
        return type(self), (self._seed, self._strategy, self._swarm)

    def reseed_rng(self) -> None:
        self._random.reseed_rng()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        Goals.of(_objectives(study))  # refuses too many, before any trial has run
        if not (completed := study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])):
            return {}
        # With the latest trial's ranges, since the user may have widened one.
        latest = sorted(completed[-1].distributions.items())
        shared = set(completed[0].params).intersection(*(each.params for each in completed))
        return {name: each for name, each in latest if name in shared and not each.single()}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions) -> dict[str, Any]:
        if not search_space or trial.system_attrs.get("fixed_params"):  # an enqueued trial is read once it has ended
            return {}
        with self._lock:
            if self._study is None or search_space != self._distributions:
                space = {name: _parameter(each) for name, each in search_space.items()}
                # By the trial too, or processes that share a storage would all propose the same.
                seed = self._seed * 2**32 + trial.number
                self._study = Study(space, _objectives(study), 1, seed, self._strategy, swarm=self._swarm)
                self._distributions, self._jobs, self._read = search_space, {}, set()
            for each in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
                if each.number not in self._read:
                    self._read.add(each.number)
                    with suppress(ValueError):  # an enqueued value outside its range, or an infinite score
                        self._study.add(each.params, _named(study, each.values))
            if (job := self._study.ask()) is None:
                return {}
            self._jobs[trial.number] = job
            self._read.add(trial.number)
            return job.params

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """A pruned trial has its last report as its value."""
        with self._lock:
            if self._study and (job := self._jobs.pop(trial.number, None)):
                if all(trial.params.get(name, value) == value for name, value in job.params.items()):
                    self._study.tell(job, _named(study, values))
                else:
                    self._study = None  # Optuna drew another value, as for a narrowed range, so all are read again


def _objectives(study: optuna.Study) -> dict[str, Mode]:
    return {
        f"value {place}": "max" if each == optuna.study.StudyDirection.MAXIMIZE else "min"
        for place, each in enumerate(study.directions)
    }


def _named(study: optuna.Study, values: Sequence[float] | None) -> dict[str, float]:
    """A trial without values has failed."""
    return {name: values[place] if values else math.nan for place, name in enumerate(_objectives(study))}


def _parameter(distribution: BaseDistribution) -> Parameter:
    match distribution:
        case CategoricalDistribution(choices=choices):
            return Choice(choices)
        case IntDistribution(low=low, high=high, step=step, log=log):
            return Integer(low, high, step=step, log=log)
        case FloatDistribution(low=low, high=high, step=step, log=log):
            return LogUniform(low, high) if log else Uniform(low, high, step=step)
    raise TypeError(f"a swarm can't search {distribution}")
