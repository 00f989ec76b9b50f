"""Syne Tune's MOBSTER (Klein et al., 2020): ASHA that pauses and resumes, with a Gaussian process over the rungs."""

import logging
import math
from datetime import datetime

from syne_tune import config_space
from syne_tune.backend.trial_status import Trial
from syne_tune.optimizer.baselines import MOBSTER

logging.disable(logging.WARNING)


class Peer:
    def __init__(self, space, seed, steps, first, search_options):
        self._scheduler = MOBSTER(
            {name: _domain(each) for name, each in space.items()},
            metric="loss",
            mode="min",
            resource_attr="step",
            max_t=steps,
            type="promotion",
            grace_period=first,
            reduction_factor=3,
            random_seed=seed,
            search_options=search_options,
        )
        self._trials, self._trained, self._steps = [], {}, steps

    def ask(self):
        suggestion = self._scheduler.suggest(job := len(self._trials))
        if suggestion.spawn_new_trial_id:
            self._trials.append(Trial(job, suggestion.config, datetime.now()))
            self._scheduler.on_trial_add(self._trials[job])
        else:
            job = suggestion.checkpoint_trial_id
        return job, self._trials[job].config, self._trained.get(job, 0)

    def report(self, job, step, score):
        trial, result = self._trials[job], {"loss": -score, "step": step}
        if not math.isfinite(score):
            self._scheduler.on_trial_error(trial)
            return False
        self._trained[job] = step
        goes_on = self._scheduler.on_trial_result(trial, result) == "CONTINUE"
        if step == self._steps:
            self._scheduler.on_trial_complete(trial, result)
        elif not goes_on:
            self._scheduler.on_trial_remove(trial)
        return goes_on and step < self._steps


def _domain(parameter):
    name = ("log" if parameter["log"] else "") + ("randint" if parameter["integer"] else "uniform")
    return getattr(config_space, name)(parameter["low"], parameter["high"])
