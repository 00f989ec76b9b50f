"""The history of one metric, with the value that each job is expected to end at."""

import numpy as np

from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.strategies.base import Problem
from flocktune.orchestrator.core.strategies.calibration import Scale
from flocktune.orchestrator.core.strategies.curves import CurveModel
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.observations import (
    CALIBRATION_GROWTH,
    LARGEST_SCORE,
    Observations,
    milestone,
)
from flocktune.search_spaces.parameters import Array

WIDE = 10  # a cost whose largest value is this many times its least is modelled on a log scale
RUNG_GROWTH = 2


class CurveObservations(Observations):
    """A job has a row for each rung that it reaches, and one for its end. The last of them stands for it."""

    def __init__(self, problem: Problem, history: History, metric: str) -> None:
        super().__init__(problem, history)
        self._metric, self._sign = metric, problem.goals.sign(metric)
        self._places = {step: place for place, step in enumerate([*problem.rungs, None])}
        self.rungs: Indices = np.empty(0, dtype=np.intp)  # by row; an end's is one past the last rung
        self.reported = np.empty(0)
        self._read, self._reached = 0, [0] * len(self._places)
        self.deviations = np.empty(0)  # of `scores`

    def latest(self, count: int) -> Indices:
        jobs = self.scored[:count] @ [self.problem.folds, 1]
        return np.sort(count - 1 - np.unique(jobs[::-1], return_index=True)[1])

    def level(self, value: float) -> float:
        return float(self._scaled(np.array([self._sign * value]))[0])

    def expect(self, number: int, step: int, score: float) -> tuple[float, float]:
        """Where a job of this evaluation that has this score at a rung will end, and the deviation of that."""
        value = self._scaled(np.clip([self._sign * score], -LARGEST_SCORE, LARGEST_SCORE))
        means, deviations = self._model.ends(self.inputs[[number]], np.array([self._places[step]]), value)
        return float(means[0]), float(deviations[0])

    def _read_scores(self) -> None:
        readings, self._read = self.history.readings[self._read :], len(self.history.readings)
        is_score = self._metric == self.problem.goals.first
        # A job that something else stops before the first rung counts as if it had got no better until there.
        first = self.problem.rungs[0] if self.problem.rungs else 0
        placed = (each for each in readings if each.step in self._places or (each.stop and (each.step or 0) < first))
        fresh = [each for each in placed if is_score or self._metric in each.metrics]
        if not fresh:
            return
        self.scored = np.vstack([self.scored, [(each.evaluation, each.fold) for each in fresh]])
        self.rungs = np.append(self.rungs, [self._places.get(each.step, 0) for each in fresh])
        values = [each.score if is_score else each.metrics[self._metric] for each in fresh]
        reported = np.clip(self._sign * np.array(values), -LARGEST_SCORE, LARGEST_SCORE)
        self.reported = np.append(self.reported, reported)
        self.usable[[each.evaluation for each in fresh]] = True
        due = self.calibrated
        for row in range(len(self.scored) - len(fresh), len(self.scored)):
            self._reached[rung := self.rungs[row]] += 1
            # The first jobs to get this far tell the most about the way there.
            if rung and milestone(self._reached[rung], RUNG_GROWTH) == self._reached[rung]:
                due = row + 1
        if (count := max(due, milestone(len(self.scored), CALIBRATION_GROWTH))) != self.calibrated:
            self._fit(count)
        # One by one, so that a restored study rounds as the unbroken one did.
        later = [self._ends_of(slice(row, row + 1)) for row in range(len(self.scores), len(self.scored))]
        self.scores = np.concatenate([self.scores, *(means for means, _ in later)])
        self.deviations = np.concatenate([self.deviations, *(deviations for _, deviations in later)])

    def _fit(self, count: int) -> None:
        latest, (numbers, folds) = self.latest(count), self.scored[:count].T
        reported = self.reported[latest]
        is_wide = reported.max() < 0 and reported.min() < WIDE * reported.max()
        self._log_unit = -reported.max() / 2 if is_wide and not self.problem.goals.is_plain else 0.0
        self._scale = Scale.of(self._warped(reported), np.zeros(len(latest), dtype=np.intp), np.zeros(1), 0.0)
        _, first, jobs = np.unique(numbers * self.problem.folds + folds, return_index=True, return_inverse=True)
        table = np.full((len(first), len(self._places)), np.nan)
        table[jobs, self.rungs[:count]] = self._scaled(self.reported[:count])
        for rung in range(1, len(self._places) - 1):  # a training that ended by itself stays where it ended
            has_ended = np.isnan(table[:, rung]) & np.isfinite(table[:, rung - 1])
            table[has_ended, rung] = table[has_ended, -1]
        self._model = CurveModel(self.inputs[numbers[first]], table)
        (self.scores, self.deviations), self.calibrated = self._ends_of(slice(count)), count

    def _ends_of(self, rows: slice) -> tuple[Array, Array]:
        inputs = self.inputs[self.scored[rows, 0]]
        return self._model.ends(inputs, self.rungs[rows], self._scaled(self.reported[rows]))

    def _scaled(self, reported: Array) -> Array:
        """So that a training which diverges doesn't dominate the gains."""
        warped = self._warped(reported)
        return self._scale(warped, np.zeros(len(warped), dtype=np.intp)) if self.problem.rungs else warped

    def _warped(self, reported: Array) -> Array:
        return np.arcsinh(reported / self._log_unit) if self._log_unit else reported
