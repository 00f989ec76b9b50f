"""A suite says who runs on which tasks, and how far. Each run leaves a trace."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.comparison.cache import core_version

Trace = dict[str, list[float]]  # by measure, a value for each checkpoint

FIRST_TASKS = 12


class Stage(IntEnum):
    """The order in which runs are started, so that a benchmark that is cut short has the most to show."""

    CHEAP = 0
    SLOW = 1
    SLOWER = 2
    SLOWEST = 3
    LAST = 4


@dataclass(frozen=True)
class Plan:
    """An entrant runs up to `budget` on the first so many `tasks`. Each figure takes the shortest plan that will do."""

    entrant: str
    budget: int
    tasks: int
    stage: Stage = Stage.CHEAP
    families: Sequence[str] = ()  # by default, all of the suite's
    workers: Sequence[int] = ()


@dataclass(frozen=True)
class Run:
    suite: Suite
    plan: Plan
    family: str
    workers: int
    number: int  # its place among the plan's tasks
    index: int  # fixes the task, and seeds the search

    @property
    def ours(self) -> bool:
        return self.plan.entrant in self.suite.ours

    @property
    def stage(self) -> Stage:
        """A cheap peer's further tasks only narrow an interval, so they wait for the slow peers."""
        return self.plan.stage if self.number < FIRST_TASKS else max(self.plan.stage, Stage.SLOWEST)

    @property
    def checkpoints(self) -> list[float]:
        return [each for each in self.suite.checkpoints if each <= self.plan.budget]

    @property
    def key(self) -> str:
        entrant = f"{self.plan.entrant}-{core_version()}" if self.ours else self.plan.entrant
        return f"{self.suite.name}/{entrant}/{self.family}-w{self.workers}-b{self.plan.budget}-{self.index}"


def every_other(family: str, number: int, tuning: bool) -> int:
    """Even indices are for tuning, and odd ones are held out."""
    return 2 * number + (not tuning)


@dataclass(frozen=True)
class Suite:
    name: str
    families: Sequence[str]
    workers: Sequence[int]
    checkpoints: Sequence[float]  # the peers' cached traces must be deleted if these change
    plans: Sequence[Plan]
    ours: Collection[str]  # the entrants that are flocktune's own
    simulate: Callable[[Run, Path], Trace]  # given the data folder
    index: Callable[[str, int, bool], int] = every_other

    def runs(self, tuning: bool = False) -> Iterator[Run]:
        for plan in self.plans:
            cases = product(plan.families or self.families, plan.workers or self.workers, range(plan.tasks))
            for family, workers, number in cases:
                yield Run(self, plan, family, workers, number, self.index(family, number, tuning))


def spaced(first: int, last: int, count: int, *exactly: int) -> list[int]:
    """Checkpoints, even on a log scale."""
    return sorted({*np.geomspace(first, last, count).round().astype(int).tolist(), *exactly})
