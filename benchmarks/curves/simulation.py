"""Runs an optimizer on a simulated clock, one epoch at a time."""

import heapq
from collections.abc import Sequence
from itertools import count
from typing import Any, Protocol

import numpy as np

from benchmarks.curves.tasks import CurveTask
from flocktune.search_spaces import Params


class Optimizer(Protocol):
    def ask(self) -> tuple[Any, Params, int] | None:
        """A job, its parameters, and the epochs that its checkpoint has had. None means wait."""

    def report(self, job: Any, step: int, score: float) -> bool:
        """Whether the job goes on. One that is stopped, has diverged or has had its last step is over."""


def simulate(optimizer: Optimizer, task: CurveTask, workers: int, seed: int, checkpoints: Sequence[int]) -> list[float]:
    """After each of these numbers of epochs, the log regret of the last score of the setting that leads.

    For every optimizer that is the best finished job. Until there is one, it is the best of those that got furthest.
    """
    rng, order, now = np.random.default_rng(seed), count(), 0.0
    running: list[tuple[float, int, Any, Any, int, float]] = []
    leader, last_score, regrets, due = (0, -np.inf), np.nan, [], set(checkpoints)
    for epochs in range(1, max(checkpoints) + 1):
        while len(running) < workers and (asked := optimizer.ask()):
            job, params, step = asked
            pace = rng.lognormal(0, 0.3)
            heapq.heappush(running, (now + pace, next(order), job, task.curve(params), step + 1, pace))
        now, _, job, curve, step, pace = heapq.heappop(running)
        score = float(curve[step - 1])
        if optimizer.report(job, step, score) and step < task.steps and np.isfinite(score):
            heapq.heappush(running, (now + pace, next(order), job, curve, step + 1, pace))
        if np.isfinite(score) and (step, score) > leader:
            leader, last_score = (step, score), curve[-1]
        if epochs in due:
            regrets.append(task.log_regret(last_score))
    return regrets
