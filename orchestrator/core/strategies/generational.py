"""Swarms that move together: a generation starts when the one before it has all its results."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from flocktune.orchestrator.core.goals import Goals
from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.strategies.base import PAPER_PARTICLES, Move, NextFold, Problem, Strategy, Stream
from flocktune.search_spaces.parameters import Array


@dataclass(frozen=True)
class Step:
    """Where a generation goes, a particle to a row, and the evaluations that pulled it there."""

    positions: Array
    velocities: Array
    global_best: int
    personal_bests: list[int] | None = None


class GenerationalSwarm(Strategy):
    """Evaluation n is particle n mod size, in generation n // size.

    Every fold is trained, even after another has failed, so that the search doesn't depend on the order of results.
    """

    def __init__(self, problem: Problem, history: History) -> None:
        super().__init__(problem, history)
        self.size = problem.swarm.particles or PAPER_PARTICLES
        self._costs: list[float] = []  # of the generations that have ended
        self._planned: tuple[int, Step] | None = None

    @abstractmethod
    def step(self, past: list[Evaluation], costs: Array, rng: np.random.Generator) -> Step:
        """Move the last generation of `past`. Lower costs are better; a failure's is infinite, but not all are."""

    def propose(self, may_move: bool, folds_left: float = math.inf) -> Move | NextFold | None:
        evaluations = self.history.evaluations
        if evaluations and (fold := self.next_fold(evaluations[-1])):
            return fold
        number = len(evaluations)
        generation, particle = divmod(number, self.size)
        given = number < len(self.problem.starts)
        if not may_move or not (given or self._has_ended(generation)):
            return None
        if given or (step := self._plan(generation)) is None:
            position = self.first_position()
            return Move(particle, position, self.first_velocity(position))
        position = step.positions[particle]
        if self.problem.space.size or not self.problem.goals.is_plain:  # a front doesn't average a point's repeats
            position = self.untried.near(position, self.problem.rng(Stream.POSITION, number))
        personal_best = step.personal_bests[particle] if step.personal_bests else None
        return Move(particle, position, step.velocities[particle], 0, personal_best, step.global_best)

    def free_particle(self) -> int | None:
        return None if (number := super().free_particle()) is None else number % self.size

    def evaluations_since_improvement(self) -> int:
        """Counted by whole generations, so that the search stops at the same place on any number of workers."""
        generation = len(self.history.evaluations) // self.size
        if not (generation and self._has_ended(generation)):
            return 0
        costs = self._costs[: generation * self.size]
        return len(costs) - (costs.index(min(costs)) + 1 if min(costs) < math.inf else 0)

    def _has_ended(self, generations: int) -> bool:
        """Whether that many generations have all their results. If so, their costs are noted."""
        fresh = self.history.evaluations[len(self._costs) : generations * self.size]
        if any(each.pending or each.folds_started < self.problem.folds for each in reversed(fresh)):
            return False
        self._costs += [math.inf if each.failed else -self.problem.sign * each.score for each in fresh]
        return True

    def _plan(self, generation: int) -> Step | None:
        """None while there is no success to steer by."""
        if not self._planned or self._planned[0] != generation:
            costs = np.array(self._costs[: generation * self.size])
            if not np.isfinite(costs).any():
                return None
            past = self.history.evaluations[: len(costs)]
            rng, goals = self.problem.rng(Stream.STEP, generation), self.problem.goals
            self._planned = generation, self.step(past, costs if goals.is_plain else _scalarized(goals, past, rng), rng)
        return self._planned[1]


def _scalarized(goals: Goals, past: list[Evaluation], rng: np.random.Generator) -> Array:
    """Costs by Chebyshev's scalarization of the objectives' ranks, with new weights for each generation.

    The infeasible come after the feasible, by how far they miss.
    """
    means = [goals.means(each) for each in past]
    losses = -np.array([goals.gains(each) for each in means]).T
    ranks = np.column_stack([np.searchsorted(np.sort(each), each) for each in losses]) / len(past)
    misses = [goals.excess(each) for each in means]
    costs = (ranks * rng.dirichlet(np.ones(len(losses)))).max(axis=1) + 0.05 * ranks.mean(axis=1)
    costs = np.where(np.greater(misses, 0), 2 + np.searchsorted(np.sort(misses), misses), costs)
    return np.where([each.failed for each in past], np.inf, costs)


def positions_of(evaluations: list[Evaluation]) -> Array:
    return np.array([each.position for each in evaluations])
