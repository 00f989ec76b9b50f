"""Runs an optimizer on a simulated clock, one epoch at a time."""

import heapq
from collections.abc import Sequence
from itertools import count
from typing import Any, Protocol

import numpy as np

from benchmarks.comparison.suite import Trace
from benchmarks.curves.tasks import CurveTask
from flocktune.search_spaces import Params


class Optimizer(Protocol):
    def ask(self) -> tuple[Any, Params, int] | None:
        """A job, its parameters, and the epochs that its checkpoint has had. None means wait."""

    def report(self, job: Any, step: int, score: float) -> bool:
        """Whether the job goes on. One that is stopped, has diverged or has had its last step is over."""


def simulate(optimizer: Optimizer, task: CurveTask, workers: int, seed: int, checkpoints: Sequence[int]) -> Trace:
    """After each of these numbers of epochs, two log regrets and a count.

    `seen` is of the best score that was reported at any step, as in the literature. `finished` is of the best last
    score of a job that has ended whole, which a user could keep; it is the worst there is while `finished_jobs` is 0.
    """
    rng, order, now = np.random.default_rng(seed), count(), 0.0
    running: list[tuple[float, int, Any, Any, int, float]] = []
    seen, last_scores, due = -np.inf, [], set(checkpoints)
    trace: Trace = {"seen": [], "finished": [], "finished_jobs": []}
    for epochs in range(1, max(checkpoints) + 1):
        while len(running) < workers and (asked := optimizer.ask()):
            job, params, step = asked
            pace = rng.lognormal(0, 0.3)
            heapq.heappush(running, (now + pace, next(order), job, task.curve(params), step + 1, pace))
        now, _, job, curve, step, pace = heapq.heappop(running)
        score = float(curve[step - 1])
        if optimizer.report(job, step, score) and step < task.steps and np.isfinite(score):
            heapq.heappush(running, (now + pace, next(order), job, curve, step + 1, pace))
        if np.isfinite(score):
            seen = max(seen, score)
            if step == task.steps:
                last_scores.append(score)
        if epochs in due:
            trace["seen"].append(task.log_regret(seen, at_any_step=True))
            trace["finished"].append(task.log_regret(max(last_scores, default=-np.inf)))
            trace["finished_jobs"].append(len(last_scores))
    return trace
