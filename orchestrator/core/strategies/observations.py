"""The history as the arrays that the guided swarm's models read."""

import math
import sys
from bisect import bisect_right
from functools import cache

import numpy as np

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.strategies.base import Problem
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

LARGEST_SCORE = 1e100  # so that differences and ratios of scores stay finite
CALIBRATION_GROWTH = 1.3
DOME = 1.0  # in standardized scores


def milestone(count: int, growth: float) -> int:
    """The last of 0, 1, 2, ..., each `growth` times the one before, that `count` has reached."""
    milestones = _milestones(growth)
    return milestones[bisect_right(milestones, count) - 1]


@cache
def _milestones(growth: float) -> list[int]:
    found = [0]
    while found[-1] < sys.maxsize:
        found.append(max(found[-1] + 1, math.ceil(found[-1] * growth)))
    return found


class Embedding:
    """Positions as the model's inputs: integers rounded, and a column for each option of a choice."""

    def __init__(self, space: Space) -> None:
        self._space = space
        widths = np.where(space.unordered, space.counts, 1)
        self.columns: Indices = np.repeat(np.arange(space.dimensions), widths)  # the coordinate behind each input
        conditional = [each.when is not None for each in space.parameters.values() for _ in range(each.dimensions)]
        self.conditional = np.array(conditional)[self.columns]
        self._options = np.concatenate([(np.arange(width) + 0.5) / width for width in widths])

    def __call__(self, positions: Array) -> Array:
        # Row by row in memory, however many rows there are. Sums round by the layout, and a replay must round alike.
        inputs = np.ascontiguousarray(self._space.snap(positions)[:, self.columns])
        # Both levels are equally far from the middle, so the prior mean favours no option.
        return np.where(self._space.unordered[self.columns], 0.25 + 0.5 * (inputs == self._options), inputs)


class Observations:
    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history
        self.embed = Embedding(problem.space)
        # By evaluation.
        self.positions = np.empty((0, problem.space.dimensions))
        self.inputs = np.empty((0, len(self.embed.columns)))
        self.particles: Indices = np.empty(0, dtype=np.intp)
        self.usable = np.empty(0, dtype=bool)  # has a score and no failure
        self.failed = np.empty(0, dtype=bool)
        self.stopped = np.empty(0, dtype=bool)
        self.feasible = np.empty(0, dtype=bool)  # keeps the constraints, on the folds that have ended
        self.whole = np.empty(0, dtype=bool)  # has every fold, trained in full
        self.told = np.empty(0, dtype=bool)  # has the score of a job that has ended
        # By score, in the order told. A failure says nothing of what the score would have been, so it has no row.
        self.scored: Indices = np.empty((0, 2), dtype=np.intp)  # evaluation and fold
        self.scores = np.empty(0)  # higher is better
        self.calibrated = 0  # how many of them the scale and the kernel are fitted to
        self._tells_read = 0

    def update(self) -> None:
        evaluations = self.history.evaluations
        if fresh := evaluations[len(self.positions) :]:
            self.positions = np.vstack([self.positions, [each.position for each in fresh]])
            self.inputs = np.vstack([self.inputs, self.embed(self.positions[len(self.inputs) :])])
            self.particles = np.append(self.particles, [each.particle for each in fresh])
            self.usable = np.append(self.usable, [False] * len(fresh))
            self.failed = np.append(self.failed, [False] * len(fresh))
            self.stopped = np.append(self.stopped, [False] * len(fresh))
            self.feasible = np.append(self.feasible, [False] * len(fresh))
            self.whole = np.append(self.whole, [False] * len(fresh))
            self.told = np.append(self.told, [False] * len(fresh))
        self._read_scores()
        for number, _ in self.history.scored[self._tells_read :]:
            self.told[number], self.stopped[number] = True, evaluations[number].stopped
            self.whole[number] = evaluations[number].has_whole_scores(self.problem.folds)
            self.feasible[number] = self.problem.goals.is_feasible(evaluations[number])
        self._tells_read = len(self.history.scored)
        if len(self.history.failed) > self.failed.sum():
            self.failed[list(self.history.failed)] = True
        self.usable &= ~self.failed

    def prior_mean(self, inputs: Array) -> Array:
        """Concave: ranges are chosen to bracket the good values, and a flat prior sends a search to the corners.

        A front reaches to the walls, so with several objectives it is flat. Inactive parameters count for nothing.
        """
        dome = 0.0 if len(self.problem.goals.objectives) > 1 else DOME
        heights = np.where(self.embed.conditional & (inputs == 0.5), 0, 1 / 3 - (2 * inputs - 1) ** 2)
        total: Array = heights.sum(axis=1)
        return total * (dome / math.sqrt(inputs.shape[1]))

    def level(self, value: float) -> float:
        """A value as reported, on the scale of `scores`."""
        return self.problem.sign * value

    def latest(self, count: int) -> Indices:
        """Of the first `count` rows, those that no later one of them replaces."""
        return np.arange(count)

    def _read_scores(self) -> None:
        if scored := self.history.scored[len(self.scored) :]:
            self.scored = np.vstack([self.scored, scored])
            scores = np.array([self.history.evaluations[number].scores[fold] for number, fold in scored])
            self.scores = np.append(self.scores, np.clip(self.problem.sign * scores, -LARGEST_SCORE, LARGEST_SCORE))
            self.usable[[number for number, _ in scored]] = True
            self.calibrated = milestone(len(self.scored), CALIBRATION_GROWTH)
