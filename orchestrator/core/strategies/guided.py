"""The guided swarm: particles move one by one, steered by a model of the scores, and only leaders get more folds."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.strategies.base import MAX_PARTICLES, Move, NextFold, Problem, Strategy, Stream
from flocktune.orchestrator.core.strategies.calibration import Observations
from flocktune.orchestrator.core.strategies.curve_observations import CurveObservations
from flocktune.orchestrator.core.strategies.feasibility import FeasibilityCache
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.steering import Particle, acquisition, draw_moves, likely_to_succeed, scout
from flocktune.orchestrator.core.strategies.surrogate import Surrogate, SurrogateCache

LEAST_PARTICLES = 8
SCOUT_EVERY = 3  # moves
LEADERS = 8
RACE_MARGIN = 0.5  # a leader races on while it trails by less than this many deviations
RACE_SHARE = 0.1  # of all folds, while particles could move instead
CAUTION = 0.1  # deviations taken off a mean in ranking it
IMPROVEMENT = 0.1  # the least that counts for patience, in deviations of a fold's noise
FIRST_FAILURES = 2  # after so many with no score, first positions cover the whole space


class Exploration(NamedTuple):
    first_folds: int  # results to wait for before the model steers
    inward: float  # how far a first position is drawn towards the middle of each range
    turbulence: tuple[float, float]  # the least and the most added to a velocity, so that the swarm never collapses


CAREFUL = Exploration(8, 0.35, (0.02, 0.15))
BOLD = Exploration(20, 0.15, (0.05, 0.3))  # where jobs are stopped early, a poor position costs little


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> AbstractContextManager[object]:
    """The matrices are too small for threads to help, and how sums round would depend on their number."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


class GuidedSwarm(Strategy):
    races = True

    def __init__(self, problem: Problem, history: History) -> None:
        super().__init__(problem, history)
        self._seen = (CurveObservations if problem.rungs else Observations)(problem, history)
        self._exploration = BOLD if problem.rungs else CAREFUL
        self._surrogates = SurrogateCache(self._seen)
        self._feasibility = FeasibilityCache(problem.space, history)

    def propose(self, may_move: bool, folds_left: float = math.inf) -> Move | NextFold | None:
        evaluations, asked = self.history.evaluations, self.history.folds_asked
        if evaluations and self.problem.starts and (fold := self.next_fold(evaluations[0])):
            return fold
        if evaluations and folds_left < self.problem.folds:
            return self._spend_last_folds(folds_left)
        with _one_thread():
            if not may_move or (particle := self.free_particle()) is None:
                return self._race()
            steered = self.history.folds_ended >= self._exploration.first_folds and len(evaluations) >= len(
                self.problem.starts
            )
            if not steered or not (model := self._surrogates.current()):
                middle_fails = len(self.history.failed) >= FIRST_FAILURES and not self.history.scored
                position = self.first_position(0.0 if middle_fails else self._exploration.inward)
                return Move(particle, position, self.first_velocity(position), len(evaluations) % self.problem.folds)
            if asked - len(evaluations) < RACE_SHARE * asked and (fold := self._race()):
                return fold
            return self._move(model, particle)

    def ranked(self) -> Iterable[Evaluation]:
        with _one_thread():
            if not (model := self._surrogates.current()):
                return super().ranked()
            return (self.history.evaluations[number] for number in self._order(model))

    def should_retry(self, evaluation: Evaluation, retried: int) -> bool:
        """Every error gets one retry. A point that has never worked gets more only while they pay in this search."""
        if not retried or evaluation.scores or evaluation.number < len(self.problem.starts):
            return True
        cured = [
            fold in each.scores
            for each in self.history.evaluations
            for fold, retries in each.retries.items()
            if retries > 1 and fold not in each.pending
        ]
        return cured.count(True) >= cured.count(False)

    def evaluations_since_improvement(self) -> int:
        """Since the first evaluation that the model rates about as high as the best."""
        with _one_thread():
            if not (model := self._surrogates.current()):
                return super().evaluations_since_improvement()
        means = np.where(self._seen.usable, model.means, -np.inf)
        first = int(np.argmax(means >= means.max() - IMPROVEMENT * model.kernel.noise))
        return sum(bool(each.scores or each.errors) for each in self.history.evaluations[first + 1 :])

    def free_particle(self) -> int | None:
        """The particle that has waited longest with a result. If none has, the swarm grows where it may."""
        latest, fixed = self.history.latest, self.problem.swarm.particles
        if len(latest) < (fixed or LEAST_PARTICLES):
            return len(latest)
        if waiting := [each.number for each in latest.values() if each.scores or each.errors]:
            return self.history.evaluations[min(waiting)].particle
        return len(latest) if len(latest) < (fixed or MAX_PARTICLES) else None

    def _move(self, model: Surrogate, particle: int) -> Move:
        seen, number = self._seen, len(self.history.evaluations)
        rng, fold = self.problem.rng(Stream.STEP, number), number % self.problem.folds
        means = np.where(seen.usable, model.means, -np.inf)
        own = np.where(seen.particles == particle, means, -np.inf)
        global_best = int(means.argmax())
        personal_best = int(own.argmax()) if own.max() > -np.inf else global_best
        if last := self.history.latest.get(particle):
            position, velocity = np.array(last.position), np.array(last.velocity)
        else:
            velocity = self.first_velocity(position := self.first_position())
        feasibility = self._feasibility.current()
        if number % SCOUT_EVERY == 0:
            # Only an evaluated point can be recommended, so a particle goes to the predicted optimum if none is there.
            start = seen.positions[np.where(seen.failed, -np.inf, model.means).argmax()]
            summit = scout(model, feasibility, self.problem.space, start, rng)
            if summit is not None and self.untried.mask(summit[None])[0]:
                return Move(particle, summit, summit - position, fold, personal_best, global_best)
        moving = Particle(position, velocity, seen.positions[personal_best], seen.positions[global_best])
        positions, velocities = draw_moves(self.problem, moving, self._exploration.turbulence, rng)
        likely = likely_to_succeed(feasibility, positions)
        positions, velocities = positions[likely], velocities[likely]
        chosen = np.where(self.untried.mask(positions), acquisition(model, positions, moving.global_best), -1).argmax()
        return Move(
            particle, self.untried.near(positions[chosen], rng), velocities[chosen], fold, personal_best, global_best
        )

    def _order(self, model: Surrogate) -> Indices:
        scored = self._seen.usable & self._seen.told
        whole = scored & ~self._seen.stopped
        usable, estimates = np.flatnonzero(whole if whole.any() else scored), model.estimates()
        order = usable[np.argsort(-estimates[usable], kind="stable")]
        top = order[: 4 * LEADERS]
        order[: len(top)] = top[np.argsort(CAUTION * model.deviations(top) - estimates[top], kind="stable")]
        return order

    def _race(self) -> NextFold | None:
        """A further fold of the best evaluation that lacks one and could still turn out to be the best of all."""
        if self.problem.folds == 1:
            return None
        if not (model := self._surrogates.current()):
            return next((self.next_fold(leader) for leader in super().ranked()), None)
        leaders = self._order(model)[:LEADERS]
        if self._seen.stopped[leaders].all():
            return None
        prediction = model.predict(self._seen.positions[leaders])
        gap_deviations = np.linalg.norm(prediction.spreads - prediction.spreads[0], axis=1)
        close = prediction.means[0] - prediction.means <= RACE_MARGIN * gap_deviations
        close[:2] = True  # it takes two evaluations with several folds to tell noise from the folds' offsets
        return next(filter(None, (self.next_fold(self.history.evaluations[number]) for number in leaders[close])), None)

    def _spend_last_folds(self, folds_left: float) -> NextFold | None:
        """Complete the best evaluation that the rest of the budget can, once every evaluation has a score."""
        if any(not self.history.evaluations[number].scores for number, _ in self.history.in_flight):
            return None
        unfinished = [each for each in self.ranked() if each.folds_started < self.problem.folds]
        within_reach = [each for each in unfinished if self.problem.folds - each.folds_started <= folds_left]
        return self.next_fold((within_reach or unfinished)[0]) if unfinished else None
