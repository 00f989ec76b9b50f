"""One move of a guided particle, and the kinds of move that it takes in turn."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from flocktune.orchestrator.core.strategies.base import Move, Stream, Untried
from flocktune.orchestrator.core.strategies.costs import Costs
from flocktune.orchestrator.core.strategies.feasibility import Feasibility
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.observations import Observations
from flocktune.orchestrator.core.strategies.steering import (
    DRAWS,
    Particle,
    acquisition,
    climb,
    draw_moves,
    leaps,
    likely_to_succeed,
    mutate,
    scout,
)
from flocktune.orchestrator.core.strategies.surrogate import Surrogate
from flocktune.orchestrator.core.strategies.tradeoffs import Tradeoffs
from flocktune.orchestrator.core.strategies.trust_region import TrustRegion
from flocktune.search_spaces.parameters import Array

STEP = 0.15  # the size of a climb's first steps
REGION_SCORES = 4  # for each dimension, before a trust region is fitted
WANDER_AFTER = 10  # evaluations for each dimension; until then, the first hill needs every move
OPTIMISM, BOLD_OPTIMISM = 1.5, 3.0  # deviations added to each objective of a candidate
LEAST_CHANCE = 0.2  # that one of those positions keeps the constraints
WANDER_DRAWS = 100
WIDENING = 0.7  # so that where all jobs are twins, a survey chooses among four positions
BRANCH_DRAWS, RECENT = 32, 256  # the positions among which a branch is chosen, and the evaluations that count
WANDER_DEVIATIONS, SURVEY_DEVIATIONS = 3.0, 1.5
# A failure leaves the model as unsure as before, so the gain expected there is huge, and so must the penalty be.
SAFE, RISK_PENALTY = 0.8, 1000.0  # a chance of success, and the penalty for each unit of log chance below it


class Flight:
    """Each kind of move gives None where it has nothing to offer, and the particle then follows the swarm."""

    def __init__(
        self,
        seen: Observations,
        model: Surrogate,
        feasibility: Feasibility,
        costs: Costs,
        untried: Untried,
        start: Move,
        turbulence: tuple[float, float],
    ) -> None:
        """`start` has the particle where it is now."""
        self._seen, self._model, self._feasibility, self._costs = seen, model, feasibility, costs
        self._untried, self._turbulence, self._space = untried, turbulence, seen.problem.space
        self._rng = seen.problem.rng(Stream.STEP, len(seen.history.evaluations))
        self._means = np.where(seen.usable, model.means, -np.inf)
        own = np.where(seen.particles == start.particle, self._means, -np.inf)
        self._global_best = int(self._means.argmax())
        personal_best = int(own.argmax()) if own.max() > -np.inf else self._global_best
        self._start = replace(start, personal_best=personal_best, global_best=self._global_best)
        bests = seen.positions[[personal_best, self._global_best]]
        self._particle = Particle(start.position, start.velocity, *bests)

    def follow(self) -> Move:
        """The draw of Eq. 20 that tells most about where the optimum is."""
        positions, velocities = draw_moves(self._seen.problem, self._particle, self._turbulence, self._rng)
        likely = likely_to_succeed(self._feasibility, positions)
        positions, velocities = positions[likely], velocities[likely]
        worth = acquisition(self._model, positions, self._particle.global_best)
        worth *= np.exp(-self._costs.log_seconds(positions))
        chosen = np.where(self._untried.mask(positions), worth, -1).argmax()
        position = self._untried.near(positions[chosen], self._rng)
        return replace(self._start, position=position, velocity=velocities[chosen])

    def scout(self) -> Move | None:
        """To the model's summit, since only an evaluated point can be recommended."""
        seen = self._seen
        start = seen.positions[np.where(seen.failed, -np.inf, self._model.means).argmax()]
        summit = scout(self._model, self._feasibility, self._space, start, self._rng)
        return None if summit is None else self._jump(summit, self._global_best)

    def explore(self, branches_out: bool = False) -> Move | None:
        """To the highest expected improvement, among the better half's mutants and random positions."""
        space, rng, log_improvement = self._space, self._rng, partial(self._model.log_improvement, self._means.max())
        better = np.argsort(-self._means, kind="stable")[: max(1, self._seen.usable.sum() // 2)]
        mutants = mutate(space, self._seen.positions[rng.choice(better, DRAWS)], rng)
        starts = np.vstack([space.sample(rng, DRAWS // 3), mutants])
        branch = self._least_tried_branch() if branches_out else None
        return self._jump(self._search(log_improvement, starts, branch), self._global_best)

    def wander(self) -> Move | None:
        """To the highest upper confidence bound among a few random positions, and so away from every best."""
        is_early = len(self._seen.positions) < WANDER_AFTER * self._space.dimensions
        return None if is_early else self._best_of_random(WANDER_DRAWS, WANDER_DEVIATIONS)

    def survey(self, twin_share: float) -> Move | None:
        """The same with less optimism, to cover the good region in long steps. The more twins, the wider."""
        return self._best_of_random(round(WANDER_DRAWS ** (1 - WIDENING * twin_share)), SURVEY_DEVIATIONS)

    def refine(self) -> Move | None:
        """To the highest expected improvement in a trust region about the best score. For a search of one fold."""
        seen, latest = self._seen, self._seen.latest(len(self._seen.scored))
        numbers, values = seen.scored[latest, 0], seen.scores[latest]
        if len(numbers) < REGION_SCORES * self._space.dimensions or not (self._space.counts == 0).any():
            return self.explore()
        leader = int(numbers[np.where(seen.usable[numbers], values, -np.inf).argmax()])
        pending, lengths = seen.inputs[np.setdiff1d(self._waiting(), numbers)], self._model.kernel.lengths
        region = TrustRegion(seen.inputs[numbers], values, pending, seen.inputs[leader], lengths[seen.embed.columns])
        if not region.is_useful:
            return None

        def log_improvement(positions: Array) -> Array:
            return np.log(region.improvement(seen.embed(positions)).clip(1e-200))

        shape = region.shape[:, np.unique(seen.embed.columns, return_index=True)[1]]
        found = climb(self._worth(log_improvement), self._space, seen.positions[[leader]], shape, 4, self._rng)
        return self._jump(found, leader)

    def trade_off(self, tradeoffs: Tradeoffs, branches_out: bool) -> Move:
        """To the highest gain in hypervolume that is likely to keep the constraints.

        Each draw of Eq. 20 follows a leader of its own, and as many candidates again are the leaders' mutants.
        """
        seen, rng, waiting = self._seen, self._rng, self._waiting()
        waiting = waiting[tradeoffs.log_chances(seen.positions[waiting]) > np.log(0.5)]
        log_improvement = tradeoffs.log_improvement(waiting, BOLD_OPTIMISM if branches_out else OPTIMISM, rng)
        if not len(leaders := tradeoffs.leaders):
            nearest = np.flatnonzero(seen.usable)[-DRAWS:]
            leaders = nearest[[tradeoffs.log_chances(seen.positions[nearest]).argmax()]]
        targets = seen.positions[rng.choice(leaders, DRAWS)]
        draws, _ = draw_moves(seen.problem, replace(self._particle, global_best=targets), self._turbulence, rng)
        starts = np.vstack([draws[::2], mutate(self._space, targets[1::2], rng)])
        branch = self._least_tried_branch(tradeoffs) if branches_out else None
        found = self._search(lambda each: log_improvement(each) + tradeoffs.log_chances(each), starts, branch)
        leader = leaders[np.linalg.norm(seen.positions[leaders] - found, axis=1).argmin()]
        return self._arrive(self._untried.near(found, rng), int(leader))

    def _best_of_random(self, draws: int, deviations: float) -> Move | None:
        positions = self._space.sample(self._rng, draws)
        positions = positions[likely_to_succeed(self._feasibility, positions)]
        bounds = self._model.upper_bound(self._seen.embed(positions), deviations)
        return self._jump(positions[bounds.argmax()], self._global_best)

    def _waiting(self) -> Indices:
        """The latest evaluations with a job in flight."""
        return np.unique(np.array([number for number, _ in self._seen.history.in_flight][-256:], dtype=np.intp))

    def _worth(self, log_gain: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The logarithm of the gain for each second, allowing for the chance of a failure."""

        def height_at(positions: Array) -> Array:
            chances = self._feasibility.log_chances(positions)
            doubt = RISK_PENALTY * np.minimum(chances - np.log(SAFE), 0)
            return log_gain(positions) + chances + doubt - self._costs.log_seconds(positions)

        return height_at

    def _search(self, log_gain: Callable[[Array], Array], starts: Array, branch: Array | None) -> Array:
        """From the best of `starts`: over the whole space, or with the same active parameters as `branch`."""
        worth, space = self._worth(log_gain), self._space

        def in_branch(positions: Array) -> Array:
            return positions if branch is None else np.where(space.switches, branch, positions)

        def height_at(positions: Array) -> Array:
            return worth(in_branch(positions))

        starts = leaps(height_at, space, starts[height_at(starts).argmax()], self._rng)
        return in_branch(climb(height_at, space, starts, STEP * np.eye(space.dimensions), 1, self._rng))

    def _least_tried_branch(self, tradeoffs: Tradeoffs | None = None) -> Array | None:
        """A position in it. An option with parameters of its own needs many tries to show its worth."""
        if not self._space.switches.any():
            return None
        draws = self._space.sample(self._rng, BRANCH_DRAWS)
        draws = draws[likely_to_succeed(self._feasibility, draws)]
        may_be_feasible = tradeoffs.log_chances(draws) > np.log(LEAST_CHANCE) if tradeoffs else True
        if not len(draws := draws[self._untried.mask(draws) & may_be_feasible]):
            return None
        tried = Counter(map(bytes, self._space.branches(self._seen.positions[-RECENT:])))
        position: Array = draws[np.argmin([tried[bytes(each)] for each in self._space.branches(draws)])]
        return position

    def _jump(self, position: Array, leader: int) -> Move | None:
        return self._arrive(position, leader) if self._untried.mask(position[None])[0] else None

    def _arrive(self, position: Array, leader: int) -> Move:
        return replace(self._start, position=position, velocity=position - self._start.position, global_best=leader)
