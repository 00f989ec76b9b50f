"""The history as the arrays that the guided swarm's model reads."""

import numpy as np

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.strategies.base import Problem
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

LARGEST_SCORE = 1e100  # so that differences and ratios of scores stay finite


class Embedding:
    """Positions as the model's inputs: integers rounded, and a column for each option of a choice."""

    def __init__(self, space: Space) -> None:
        self._space = space
        widths = np.where(space.unordered, space.counts, 1)
        self.columns: Indices = np.repeat(np.arange(space.dimensions), widths)  # the coordinate behind each input
        self._options = np.concatenate([(np.arange(width) + 0.5) / width for width in widths])

    def __call__(self, positions: Array) -> Array:
        inputs = self._space.snap(positions)[:, self.columns]
        # Both levels are equally far from the middle, so the prior mean favours no option.
        return np.where(self._space.unordered[self.columns], 0.25 + 0.5 * (inputs == self._options), inputs)


class Observations:
    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history
        self.embed = Embedding(problem.space)
        # By evaluation.
        self.positions = np.empty((0, problem.space.dimensions))
        self.particles: Indices = np.empty(0, dtype=np.intp)
        self.usable = np.empty(0, dtype=bool)  # has a score and no failure
        self.failed = np.empty(0, dtype=bool)
        # By score, in the order told. A failure says nothing of what the score would have been, so it has no row.
        self.scored: Indices = np.empty((0, 2), dtype=np.intp)  # evaluation and fold
        self.scores = np.empty(0)  # higher is better

    def update(self) -> None:
        evaluations = self.history.evaluations
        if fresh := evaluations[len(self.positions) :]:
            self.positions = np.vstack([self.positions, [each.position for each in fresh]])
            self.particles = np.append(self.particles, [each.particle for each in fresh])
            self.usable = np.append(self.usable, [False] * len(fresh))
            self.failed = np.append(self.failed, [False] * len(fresh))
        if scored := self.history.scored[len(self.scored) :]:
            self.scored = np.vstack([self.scored, scored])
            scores = np.array([evaluations[number].scores[fold] for number, fold in scored])
            self.scores = np.append(self.scores, np.clip(self.problem.sign * scores, -LARGEST_SCORE, LARGEST_SCORE))
            self.usable[[number for number, _ in scored]] = True
        if len(self.history.failed) > self.failed.sum():
            self.failed[list(self.history.failed)] = True
        self.usable &= ~self.failed
