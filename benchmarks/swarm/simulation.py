"""Run a method on a simulated clock, noting what it would recommend as the folds come in."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import count

from benchmarks.swarm.methods import Method
from flocktune.orchestrator import Job
from flocktune.search_spaces import Params

Train = Callable[[Job], tuple[float, float]]  # a score, and the time it took
Picks = dict[str, list[Params | None]]  # by rule of picking, one for each checkpoint


def simulate(method: Method, train: Train, workers: int, checkpoints: Collection[int]) -> Picks:
    """Keep `workers` jobs in flight until the last checkpoint, a number of folds trained."""
    running: list[tuple[float, int, Job, float]] = []
    picks: Picks = defaultdict(list)
    now, order, last = 0.0, count(), max(checkpoints)
    for trained in range(1, last + 1):
        while len(running) < workers and (job := method.ask()):
            score, duration = train(job)
            heapq.heappush(running, (now + duration, next(order), job, score))
        now, _, job, score = heapq.heappop(running)
        method.tell(job, score)
        if trained in checkpoints:
            for rule, params in method.recommend().items():
                picks[rule].append(params)
    return dict(picks)
