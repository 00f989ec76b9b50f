"""The history of a search whose jobs report steps, with the score that each job is expected to end at."""

import numpy as np

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.strategies.base import Problem
from flocktune.orchestrator.core.strategies.calibration import LARGEST_SCORE, Observations, Scale
from flocktune.orchestrator.core.strategies.curves import CurveModel
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.surrogate import CALIBRATION_GROWTH, milestone
from flocktune.search_spaces.parameters import Array


class CurveObservations(Observations):
    """A job has a row for each rung that it reaches, and one for its end. The last of them stands for it."""

    def __init__(self, problem: Problem, history: History) -> None:
        super().__init__(problem, history)
        self._places = {step: place for place, step in enumerate([*problem.rungs, None])}
        self._rungs: Indices = np.empty(0, dtype=np.intp)  # by row; an end's is one past the last rung
        self._reported = np.empty(0)
        self._read = self._fitted_to = 0

    def latest(self, count: int) -> Indices:
        jobs = self.scored[:count] @ [self.problem.folds, 1]
        return np.sort(count - 1 - np.unique(jobs[::-1], return_index=True)[1])

    def _read_scores(self) -> None:
        readings, self._read = self.history.readings[self._read :], len(self.history.readings)
        if not (fresh := [each for each in readings if each.step in self._places]):
            return
        self.scored = np.vstack([self.scored, [(each.evaluation, each.fold) for each in fresh]])
        self._rungs = np.append(self._rungs, [self._places[each.step] for each in fresh])
        reported = np.clip([self.problem.sign * each.score for each in fresh], -LARGEST_SCORE, LARGEST_SCORE)
        self._reported = np.append(self._reported, reported)
        self.usable[[each.evaluation for each in fresh]] = True
        if (count := milestone(len(self.scored), CALIBRATION_GROWTH)) != self._fitted_to:
            self._fit(count)
        # One by one, so that a restored study rounds as the unbroken one did.
        later = [self._ends_of(slice(row, row + 1)) for row in range(len(self.scores), len(self.scored))]
        self.scores = np.concatenate([self.scores, *later])

    def _fit(self, count: int) -> None:
        latest, (numbers, folds) = self.latest(count), self.scored[:count].T
        self._scale = Scale.of(self._reported[latest], np.zeros(len(latest), dtype=np.intp), np.zeros(1), 0.0)
        _, first, jobs = np.unique(numbers * self.problem.folds + folds, return_index=True, return_inverse=True)
        table = np.full((len(first), len(self._places)), np.nan)
        table[jobs, self._rungs[:count]] = self._scaled(slice(count))
        for rung in range(1, len(self._places) - 1):  # a training that ended by itself stays where it ended
            has_ended = np.isnan(table[:, rung]) & np.isfinite(table[:, rung - 1])
            table[has_ended, rung] = table[has_ended, -1]
        self._model = CurveModel(self.embed(self.positions[numbers[first]]), table)
        self.scores, self._fitted_to = self._ends_of(slice(count)), count

    def _ends_of(self, rows: slice) -> Array:
        inputs = self.embed(self.positions[self.scored[rows, 0]])
        return self._model.ends(inputs, self._rungs[rows], self._scaled(rows))

    def _scaled(self, rows: slice) -> Array:
        """So that a training which diverges doesn't dominate the gains."""
        return self._scale(reported := self._reported[rows], np.zeros(len(reported), dtype=np.intp))
