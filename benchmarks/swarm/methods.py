"""Every optimizer behind one ask/tell interface. All maximize, and none knows whether its scores are simulated."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from cmaes import CMA

from flocktune.orchestrator import Job, Study
from flocktune.orchestrator.core.study import derive_seed
from flocktune.search_spaces import Params, Simplex, Space
from flocktune.search_spaces.parameters import Array


@dataclass(frozen=True)
class Setup:
    space: Space
    folds: int
    seed: int
    workers: int


class Method(ABC):
    @abstractmethod
    def ask(self) -> Job | None:
        """None means wait for a tell."""

    @abstractmethod
    def tell(self, job: Job, score: float) -> None: ...

    @abstractmethod
    def recommend(self) -> dict[str, Params | None]:
        """What the method would pick now, by each rule that it has for picking."""


class Flocktune(Method):
    def __init__(self, setup: Setup, strategy: str, **options: Any) -> None:
        self.study = Study(setup.space, "max", setup.folds, setup.seed, strategy, **options)

    def ask(self) -> Job | None:
        return self.study.ask()

    def tell(self, job: Job, score: float) -> None:
        self.study.tell(job, score)

    def recommend(self) -> dict[str, Params | None]:
        return {"best": next((each.params for each in self.study.ranking(1)), None)}


def box_dimensions(space: Space) -> int:
    return space.dimensions - sum(isinstance(each, Simplex) for each in space.parameters.values())


def break_stick(cuts: Array) -> Array:
    """n - 1 free numbers as n weights. Uniform numbers give uniform weights, and the walls are the faces."""
    shares = 1 - (1 - cuts) ** (1 / np.arange(len(cuts), 0, -1))
    left = np.concatenate([[1], np.cumprod(1 - shares)])
    return np.array(left * np.append(shares, 1))


def decode_box(space: Space, box: Array) -> Params:
    blocks, start = [], 0
    for parameter in space.parameters.values():
        is_simplex = isinstance(parameter, Simplex)
        block = box[start : (start := start + parameter.dimensions - is_simplex)]
        blocks.append(break_stick(block) if is_simplex else block)
    return space.decode(np.concatenate(blocks))


class CmaEs(Method):
    """CMA-ES, with a population large enough to fill the workers.

    With `one_fold`, a generation is ranked on a single fold and the next on the next, at a fifth of the cost.
    """

    def __init__(self, setup: Setup, one_fold: bool, least_population: int = 0) -> None:
        self._setup = setup
        self._folds_each = 1 if one_fold else setup.folds
        dimensions = box_dimensions(setup.space)
        size = max(4 + int(3 * np.log(dimensions)), -(-setup.workers // self._folds_each), least_population)
        bounds = np.tile([0.0, 1.0], (dimensions, 1))
        self._cma = CMA(np.full(dimensions, 0.5), 0.25, bounds, seed=setup.seed, population_size=size)
        self._queue: deque[Job] = deque()
        self._generation: dict[int, tuple[Array, list[float]]] = {}
        self._best: tuple[float, Params | None] = (-np.inf, None)

    def ask(self) -> Job | None:
        if not self._generation:
            generation, size = self._cma.generation, self._cma.population_size
            for number in range(generation * size, (generation + 1) * size):
                self._generation[number] = (box := self._cma.ask(), [])
                params = decode_box(self._setup.space, box)
                for fold in (np.arange(self._folds_each) + generation) % self._setup.folds:
                    self._queue.append(job_of(self._setup, number, int(fold), params))
        return self._queue.popleft() if self._queue else None

    def tell(self, job: Job, score: float) -> None:
        scores = self._generation[job.evaluation][1]
        scores.append(score)
        if len(scores) == self._folds_each and np.mean(scores) > self._best[0]:
            self._best = (float(np.mean(scores)), job.params)
        if all(len(scores) == self._folds_each for _, scores in self._generation.values()):
            self._cma.tell([(box, -float(np.mean(scores))) for box, scores in self._generation.values()])
            self._generation = {}

    def recommend(self) -> dict[str, Params | None]:
        return {"best": self._best[1], "mean": decode_box(self._setup.space, np.clip(self._cma.mean, 0, 1))}


def job_of(setup: Setup, number: int, fold: int, params: Params) -> Job:
    return Job(number, fold, params, derive_seed(setup.seed, number, fold))
