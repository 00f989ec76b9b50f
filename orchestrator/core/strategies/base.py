"""What a strategy is: a rule that reads the history and proposes the next job."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.orchestrator.core.goals import Goals
from flocktune.orchestrator.core.halving import is_hopeless
from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.records import StepRecord
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

MAX_PARTICLES = 4096
PAPER_PARTICLES = 30
MAX_SPEED = 0.5  # along each coordinate of the unit box


@dataclass(frozen=True)
class SwarmSettings:
    """The constants of Eq. 20. With `particles` None, the strategy sizes the swarm."""

    particles: int | None = None
    inertia: float = 0.7
    cognitive: float = 1.5
    social: float = 1.5

    def __post_init__(self) -> None:
        if self.particles is not None and not (type(self.particles) is int and 2 <= self.particles <= MAX_PARTICLES):
            raise ValueError(f"particles must be a whole number from 2 to {MAX_PARTICLES}, got {self.particles!r}")
        if not 0 <= self.inertia < 1:
            raise ValueError(f"inertia must be at least 0 and below 1, or the swarm diverges; got {self.inertia}")
        if not (self.cognitive >= 0 and self.social >= 0):
            raise ValueError(f"cognitive and social must be at least 0, got {self.cognitive} and {self.social}")
        # A particle's variance stays bounded only below this pull. With equal pulls it is 24(1 - w²) / (7 - 5w).
        pull, inertia = self.cognitive + self.social, self.inertia
        if pull == 0:
            raise ValueError("cognitive + social must be above 0, or nothing pulls a particle; got 0")
        imbalance = (self.cognitive / pull) ** 2 + (self.social / pull) ** 2
        limit = 12 * (1 - inertia**2) / (3 * (1 - inertia) + imbalance * (1 + inertia))
        if not pull < limit:
            raise ValueError(
                f"cognitive + social must be above 0 and below {limit:.3f} at inertia {inertia}, "
                f"or the swarm diverges; got {pull:g}"
            )


_Standing = tuple[int, float, int]  # the least is the best; it ends in the evaluation's number


class Stream(IntEnum):
    """What a random stream is for."""

    POSITION = 1
    VELOCITY = 2
    STEP = 3
    FIT = 4
    INDUCING_POINTS = 5


@dataclass(frozen=True)
class Problem:
    space: Space
    folds: int
    goals: Goals
    seed: int
    swarm: SwarmSettings
    starts: list[Array]  # the first evaluations, in order, take these positions
    rungs: tuple[int, ...] = ()  # the steps at which a job may be stopped
    max_steps: int | None = None
    is_timed: bool = False  # whether the budget is time
    stops: bool = True  # whether stopping jobs is up to the study

    @cached_property
    def sign(self) -> int:
        """1 to maximize the score, -1 to minimize it."""
        return self.goals.sign(self.goals.first)

    def rng(self, use: Stream, number: int) -> np.random.Generator:
        """A stream named by its use, so that there is no random state to save."""
        return np.random.default_rng([self.seed, use, number])


@dataclass(frozen=True)
class Move:
    """A new evaluation, and its first fold."""

    particle: int
    position: Array
    velocity: Array
    fold: int = 0
    personal_best: int | None = None
    global_best: int | None = None
    revives: int | None = None  # the stopped evaluation whose parameters get another training
    memo: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NextFold:
    """A further fold of an evaluation."""

    evaluation: int
    fold: int
    memo: dict[str, Any] = field(default_factory=dict)


class Untried:
    """Keeps a search of integers and choices from evaluating a point twice."""

    def __init__(self, space: Space, history: History) -> None:
        self._space = space
        self._history = history
        self._tried: set[bytes] = set()
        self._read = 0

    def mask(self, positions: Array) -> NDArray[np.bool_]:
        """Which rows have parameters that no evaluation has had."""
        if fresh := self._history.evaluations[self._read :]:
            self._tried.update(row.tobytes() for row in self._space.snap(np.array([each.position for each in fresh])))
            self._read += len(fresh)
        return np.array([row.tobytes() not in self._tried for row in self._space.snap(positions)])

    def near(self, position: Array, rng: np.random.Generator) -> Array:
        """The position itself if it is untried, else an untried one nearby. The space must not be used up."""
        space = self._space
        if self.mask(position[None])[0]:
            return position
        radii = np.geomspace(0.01, 1, 128)[:, None]
        nearby = space.project(position + radii * rng.standard_normal((len(radii), space.dimensions)))
        if (untried := self.mask(nearby)).any():
            return np.array(nearby[untried.argmax()])
        # So few points are left that chance misses them: go through the grid.
        grid = (space.grid_point(index, len(self._tried) + 1) for index in count())
        return next(point for point in grid if self.mask(point[None])[0])


class Strategy(ABC):
    """Proposals depend on the problem and the history alone, so a restored study goes on exactly as it would have.

    What can't be derived again goes in a proposal's memo, as JSON values, and comes back in `history.memo`.
    """

    races = False  # whether an evaluation may stay without some of its folds

    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history
        self.untried = Untried(problem.space, history)
        self._standings: list[_Standing] = []  # a heap, with an entry for each score told
        self._ends_read = 0

    @abstractmethod
    def propose(self, may_move: bool, folds_left: float = math.inf) -> Move | NextFold | None:
        """The next job, or None to wait. Without `may_move`, only folds of evaluations already begun."""

    def free_particle(self) -> int | None:
        """The particle that may take a given position now, if any."""
        evaluations = self.history.evaluations
        return None if evaluations and self.next_fold(evaluations[-1]) else len(evaluations)

    def ranked(self) -> Iterable[Evaluation]:
        """The evaluations that have a score and no failure, best first. Calling it changes no later proposal.

        Those that were stopped early are left out, unless there are no others.
        """
        scored = [each for each in self.history.evaluations if each.scores and not each.failed]
        return sorted([each for each in scored if not each.stopped] or scored, key=self._standing)

    def should_stop(self, report: StepRecord) -> bool:
        """Whether a job ends at this rung. The report is not yet in the history."""
        return is_hopeless(self.history, self.problem.goals, report)

    def revival(self) -> Move | None:
        """Another training of a stopped setting that may yet win. It is asked for once the space is used up."""
        return None

    def should_retry(self, evaluation: Evaluation, retried: int) -> bool:
        """Whether a job that has just failed, after `retried` retries, gets another. The study sets the most."""
        return True

    def evaluations_since_improvement(self) -> int:
        first = self._leader() + 1
        pending = {number for number, _ in self.history.in_flight if number >= first}
        return len(self.history.evaluations) - first - len(pending)

    def _standing(self, evaluation: Evaluation) -> _Standing:
        return -len(evaluation.scores), -self.problem.sign * evaluation.score, evaluation.number

    def _leader(self) -> int:
        """The number of the first in `ranked`, or -1. It is needed for every job, so nothing is sorted again."""
        evaluations, ended = self.history.evaluations, self.history.ended
        for number, _ in ended[self._ends_read :]:
            if evaluations[number].scores:
                heapq.heappush(self._standings, self._standing(evaluations[number]))
        self._ends_read = len(ended)
        # An evaluation's older entries have fewer folds, so they lie below its newest.
        while self._standings and ((top := evaluations[self._standings[0][-1]]).failed or top.stopped):
            heapq.heappop(self._standings)
        return self._standings[0][-1] if self._standings else -1

    def next_fold(self, evaluation: Evaluation) -> NextFold | None:
        """The first fold that the evaluation has yet to start."""
        folds = (fold for fold in range(self.problem.folds) if not evaluation.has_started(fold))
        return next((NextFold(evaluation.number, fold) for fold in folds), None)

    def first_position(self, inward: float = 0.0) -> Array:
        """Where the next evaluation is if nothing pulls it: at the next given point, or else anywhere untried."""
        number = len(self.history.evaluations)
        if number < len(self.problem.starts):
            return self.problem.starts[number]
        rng = self.problem.rng(Stream.POSITION, number)
        position = self.problem.space.sample(rng, 1)[0]
        return self.untried.near(position + inward * self.problem.space.ranges * (0.5 - position), rng)

    def first_velocity(self, position: Array) -> Array:
        """A tenth of the way to a random position, so that it keeps each simplex's sum."""
        rng = self.problem.rng(Stream.VELOCITY, len(self.history.evaluations))
        return np.array(0.1 * (self.problem.space.sample(rng, 1)[0] - position))


def stop_at_walls(space: Space, positions: Array, velocities: Array) -> tuple[Array, Array]:
    """Bring moved positions back into the space. A component that met a wall loses its velocity."""
    inside = space.project(positions)
    return inside, np.where((inside <= 0) | (inside >= 1), 0.0, velocities)
