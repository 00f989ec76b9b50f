"""Runs an optimizer on a simulated clock, one whole evaluation at a time."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from benchmarks.blackbox.tasks import Score, Task
from flocktune.search_spaces import Params


@dataclass
class Clock:
    now: float = 0.0

    def __call__(self) -> float:
        return self.now


class Optimizer(Protocol):
    def ask(self) -> tuple[Any, Params] | None:
        """A job and its parameters. None means wait."""

    def tell(self, job: Any, score: Score) -> None: ...


def simulate(
    optimizer: Optimizer, task: Task, workers: int, duration: Callable[[Params], float], clock: Clock
) -> Iterator[Score]:
    """The scores as they come in, with the clock at the time of each, for as long as the optimizer has jobs."""
    running: list[tuple[float, int, Any, Params]] = []
    order = count()
    while True:
        while len(running) < workers and (asked := optimizer.ask()):
            job, params = asked
            heapq.heappush(running, (clock.now + duration(params), next(order), job, params))
        if not running:
            return
        clock.now, _, job, params = heapq.heappop(running)
        optimizer.tell(job, score := task.evaluate(params))
        yield score
