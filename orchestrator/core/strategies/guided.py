"""The guided swarm: particles move one by one, steered by a model of the scores, and only leaders get more folds."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from flocktune.orchestrator.core.history import Evaluation, History
from flocktune.orchestrator.core.records import StepRecord
from flocktune.orchestrator.core.strategies import stopping
from flocktune.orchestrator.core.strategies.base import MAX_PARTICLES, Move, NextFold, Problem, Strategy
from flocktune.orchestrator.core.strategies.costs import Costs
from flocktune.orchestrator.core.strategies.curve_observations import CurveObservations
from flocktune.orchestrator.core.strategies.feasibility import FeasibilityCache
from flocktune.orchestrator.core.strategies.flight import Flight
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.observations import Observations
from flocktune.orchestrator.core.strategies.surrogate import Surrogate, SurrogateCache
from flocktune.orchestrator.core.strategies.tradeoffs import Tradeoffs
from flocktune.orchestrator.core.strategies.twins import Twins

LEAST_PARTICLES = 8
LEADERS = 8
BRANCH_TURN = 4  # one move in so many goes to the least tried branch of a conditional space, or far beyond a front
BRANCH_AFTER = 4  # evaluations for each dimension, where the score is all that counts; sooner, it doesn't pay
RACE_MARGIN = 0.5  # a leader races on while it trails by less than this many deviations
RACE_SHARE = 0.1  # of all folds, while particles could move instead
FRONT_RACE_SHARE = 0.4  # with several objectives, since every leader needs all its folds
CAUTION = 0.1  # deviations taken off a mean in ranking it
IMPROVEMENT = 0.1  # the least that counts for patience, in deviations of a fold's noise
FIRST_FAILURES = 2  # after so many with no score, first positions cover the whole space


class Exploration(NamedTuple):
    first_folds: int  # results to wait for before the model steers
    inward: float  # how far a first position is drawn towards the middle of each range
    turbulence: tuple[float, float]  # the least and the most added to a velocity, so that the swarm never collapses
    moves: tuple[Callable[[Flight], Move | None], ...]  # taken in turn


_SCOUT, _FOLLOW, _EXPLORE = Flight.scout, Flight.follow, Flight.explore
_REFINE, _WANDER = Flight.refine, Flight.wander
# Folds are noisy, so most moves gather what locates the optimum.
CAREFUL = Exploration(8, 0.35, (0.02, 0.15), (_SCOUT, _FOLLOW, _FOLLOW, _SCOUT, _FOLLOW, _WANDER))
# With one fold the best score itself wins, so most moves try to beat it.
DIRECT = CAREFUL._replace(
    moves=(_SCOUT, _EXPLORE, _REFINE, _SCOUT, _FOLLOW, _REFINE, _WANDER, _EXPLORE, _REFINE),
)
# Where jobs are stopped early, a poor position costs little.
BOLD = Exploration(20, 0.15, (0.05, 0.3), (_EXPLORE, _SCOUT, _FOLLOW, _EXPLORE, _SCOUT, _FOLLOW, _WANDER))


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
        goals = problem.goals
        seen = {
            name: CurveObservations(problem, history, name)
            if problem.rungs or not goals.is_plain
            else Observations(problem, history)
            for name in goals.names
        }
        self._caches = {name: SurrogateCache(each) for name, each in seen.items()}
        self._seen, self._surrogates = seen[goals.first], self._caches[goals.first]
        # Several objectives leave the stopping to successive halving.
        judges = problem.rungs and problem.stops and len(goals.objectives) == 1
        self._curves = self._seen if judges and isinstance(self._seen, CurveObservations) else None
        self._exploration = BOLD if problem.rungs else CAREFUL if problem.folds > 1 else DIRECT
        self._twins = Twins(problem, history)
        self._costs = Costs(self._seen)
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
            has_results = self.history.folds_ended >= self._exploration.first_folds
            are_points_done = len(evaluations) >= len(self.problem.starts)
            if are_points_done and (revival := self._revival(particle, hope=0)):
                return revival
            if not (has_results and are_points_done and (model := self._surrogates.current())):
                middle_fails = len(self.history.failed) >= FIRST_FAILURES and not self.history.scored
                position = self.first_position(0.0 if middle_fails else self._exploration.inward)
                return Move(particle, position, self.first_velocity(position), len(evaluations) % self.problem.folds)
            share = RACE_SHARE if len(self.problem.goals.objectives) == 1 else FRONT_RACE_SHARE
            if asked - len(evaluations) < share * asked and (fold := self._race()):
                return fold
            return self._move(model, particle)

    def ranked(self) -> Iterable[Evaluation]:
        with _one_thread():
            if not (model := self._surrogates.current()):
                return super().ranked()
            return (self.history.evaluations[number] for number in self._order(model))

    def should_stop(self, report: StepRecord) -> bool:
        if not self._curves or "score" not in report or self.history.evaluations[report["evaluation"]].has_a_whole_fold:
            return super().should_stop(report)
        with _one_thread():
            twins = self._twins
            return twins.is_redundant(report) or stopping.should_stop(self._curves, report, twins.redundant())

    def revival(self) -> Move | None:
        with _one_thread():
            return None if (particle := self.free_particle()) is None else self._revival(particle, stopping.LAST_HOPE)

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

    def _revival(self, particle: int, hope: float) -> Move | None:
        if not self._curves:
            return None
        # With nothing left to try, a twin gets its chance too.
        passed_over = [] if hope else self._twins.redundant()
        if not (job := stopping.worth_reviving(self._curves, hope, passed_over, self._twins.recent_share())):
            return None
        number, fold = job
        position = self._seen.positions[number]
        return Move(particle, position, np.zeros_like(position), fold, revives=number)

    def _move(self, model: Surrogate, particle: int) -> Move:
        number = len(self.history.evaluations)
        if last := self.history.latest.get(particle):
            position, velocity = np.array(last.position), np.array(last.velocity)
        else:
            velocity = self.first_velocity(position := self.first_position())
        start, turbulence = (
            Move(particle, position, velocity, number % self.problem.folds),
            self._exploration.turbulence,
        )
        flight = Flight(self._seen, model, self._feasibility.current(), self._costs, self.untried, start, turbulence)
        branches_out = number % BRANCH_TURN == 0
        if tradeoffs := self._tradeoffs():
            return flight.trade_off(tradeoffs, branches_out)
        space = self.problem.space
        if branches_out and space.switches.any() and number >= BRANCH_AFTER * space.dimensions:
            return flight.explore(branches_out) or flight.follow()
        if self._curves and (twin_share := self._twins.recent_share()):
            return flight.survey(twin_share) or flight.follow()
        moves = self._exploration.moves
        return moves[number % len(moves)](flight) or flight.follow()

    def _tradeoffs(self) -> Tradeoffs | None:
        """None if the score is all that counts, or while some metric has no value."""
        if self.problem.goals.is_plain:
            return None
        models = {name: model for name, cache in self._caches.items() if (model := cache.current())}
        return Tradeoffs(self._seen, models) if len(models) == len(self._caches) else None

    def _order(self, model: Surrogate) -> Indices:
        """The evaluations that could win. With several objectives, those are the front."""
        tradeoffs = self._tradeoffs()
        if tradeoffs and len(self.problem.goals.objectives) > 1:
            return tradeoffs.leaders
        scored = tradeoffs.eligible if tradeoffs else self._seen.usable & self._seen.told & self._seen.feasible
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
        leaders = self._order(model)
        if self._seen.stopped[leaders].all():
            return None
        if len(self.problem.goals.objectives) == 1:
            prediction = model.predict(self._seen.positions[leaders[:LEADERS]])
            gap_deviations = np.linalg.norm(prediction.spreads - prediction.spreads[0], axis=1)
            close = prediction.means[0] - prediction.means <= RACE_MARGIN * gap_deviations
            close[:2] = True  # it takes two evaluations with several folds to tell noise from the folds' offsets
            leaders = leaders[:LEADERS][close]
        return next(filter(None, (self.next_fold(self.history.evaluations[number]) for number in leaders)), None)

    def _spend_last_folds(self, folds_left: float) -> NextFold | None:
        """Complete the best evaluation that the rest of the budget can, once every evaluation has a score."""
        if any(not self.history.evaluations[number].scores for number, _ in self.history.in_flight):
            return None
        unfinished = [each for each in self.ranked() if each.folds_started < self.problem.folds]
        within_reach = [each for each in unfinished if self.problem.folds - each.folds_started <= folds_left]
        return self.next_fold((within_reach or unfinished)[0]) if unfinished else None
