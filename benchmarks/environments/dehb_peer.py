"""DEHB (Awad et al., 2021). A setting that is promoted goes on from its checkpoint."""

import math
import warnings
from collections import defaultdict

from dehb import DEHB

from benchmarks.environments.config_space import configuration_space

DIVERGED = 1e9  # DEHB takes an infinite loss for a setting that is yet to be trained

warnings.filterwarnings("ignore", category=DeprecationWarning)


class Peer:
    def __init__(self, space, seed, steps, first):
        # One worker only keeps it from starting Dask: `ask` still hands out any number of jobs.
        self._dehb = DEHB(
            configuration_space(space, seed),
            min_fidelity=first,
            max_fidelity=steps,
            seed=seed,
            n_workers=1,
            save_freq="end",
            log_level="ERROR",
        )
        self._jobs = []
        self._scores = defaultdict(dict)  # by setting, then by step

    def ask(self):
        while True:
            self._jobs.append(job := self._dehb.ask())
            if not self._tell_if_known(job):
                return len(self._jobs) - 1, dict(job["config"]), len(self._scores_of(job))

    def report(self, job, step, score):
        self._scores_of(self._jobs[job])[step] = score
        return not self._tell_if_known(self._jobs[job])

    def _scores_of(self, job):
        return self._scores[tuple(job["config"].values())]

    def _tell_if_known(self, job):
        scores, step = self._scores_of(job), round(job["fidelity"])
        diverged = not math.isfinite(scores.get(min(step, len(scores)), 0))
        if known := diverged or step in scores:
            self._dehb.tell(job, {"fitness": DIVERGED if diverged else -scores[step], "cost": step})
        return known
