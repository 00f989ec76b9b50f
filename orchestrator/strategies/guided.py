"""The guided swarm: particles move one by one, and a model of the scores picks among their possible moves."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from flocktune.orchestrator.history import Evaluation, History
from flocktune.orchestrator.strategies.base import MAX_PARTICLES, MAX_SPEED, Move, NextFold, Problem, Strategy, Stream
from flocktune.orchestrator.strategies.motion import stop_at_walls
from flocktune.orchestrator.strategies.surrogate import Observations, Surrogate, fit

FIRST_FOLDS = 10
LEAST_PARTICLES = 8
REFIT = 1.3
REBUILD = 1.06
DRAWS = 96
JITTER = 0.15
JITTER_LOW = 0.02
MUTATION = 0.2
SCOUT = 6
CAUTION = 0.5
RACE = 0.5
RACE_SHARE = 0.2
ACQ = "kg"
BETA = 0.0
LEFT = 1.0
CENTRE = 0.0
SCOUT_ROUNDS = 4
GREED = 1.0
LOCAL = 0.0


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()


class GuidedSwarm(Strategy):
    def __init__(self, problem: Problem, history: History) -> None:
        super().__init__(problem, history)
        self._seen = Observations(problem, history)
        self._models: list[Surrogate] = []

    def propose(self, may_move: bool, folds_left: float = math.inf) -> Move | NextFold | None:
        evaluations = self.history.evaluations
        if self.problem.starts and evaluations and (fold := self.next_fold(evaluations[0])):
            return fold
        with _threads().limit(limits=1, user_api="blas"):
            model = self._model()
            proposal = self._propose(model, may_move, folds_left)
        if proposal and model and model.plan != self.history.memo.get("model"):
            return replace(proposal, memo={"model": model.plan})
        return proposal

    def ranked(self) -> Iterable[Evaluation]:
        with _threads().limit(limits=1, user_api="blas"):
            model = self._model()
            if not model:
                return super().ranked()
            return (self.history.evaluations[number] for number in self._order(model))

    def _order(self, model: Surrogate) -> Any:
        usable = np.flatnonzero(self._seen.usable)
        order = usable[np.argsort(-model.means[usable], kind="stable")]
        top = order[:32]
        order[:32] = top[np.argsort(CAUTION * model.deviations(top) - model.means[top], kind="stable")]
        return order

    def _model(self) -> Surrogate | None:
        history, seen = self.history, self._seen
        seen.update()
        if len(history.ended) < FIRST_FOLDS or not seen.usable.any():
            return None
        plan = history.memo.get("model")
        counts = [len(history.evaluations), history.folds_asked, len(history.ended)]
        if not plan or sum(counts[1:]) > REBUILD * sum(plan["counts"][1:]):
            if self._models and self._models[-1].plan["counts"] == counts:
                plan = self._models[-1].plan
            else:
                fitted = plan["fit"] if plan else None
                if not fitted or counts[2] >= REFIT * fitted["ended"]:
                    fitted = fit(seen, fitted)
                plan = {"counts": counts, "fit": fitted}
        if not self._models or self._models[-1].plan != plan:
            self._models = [Surrogate(seen, plan)]
        self._models[-1].update()
        return self._models[-1]

    def _propose(self, model: Surrogate | None, may_move: bool, folds_left: float) -> Move | NextFold | None:
        history, evaluations = self.history, self.history.evaluations
        number = len(evaluations)
        if not may_move or (evaluations and folds_left < self.problem.folds):
            leader = next(iter(self.ranked()), None)
            return self.next_fold(leader) if leader else None
        if (
            model
            and number >= len(self.problem.starts)
            and history.folds_asked - number < RACE_SHARE * history.folds_asked
        ):
            order = self._order(model)[:8]
            spreads = model.spreads(order)
            close = model.means[order[0]] - model.means[order] <= RACE * np.linalg.norm(spreads - spreads[0], axis=1)
            for n in order[close]:
                if not evaluations[n].pending and (fold := self.next_fold(evaluations[n])):
                    return fold
        idle = [each for each in history.latest.values() if not each.pending]
        size = len(history.latest)
        if size < (self.problem.swarm.particles or LEAST_PARTICLES) or (
            not idle and not self.problem.swarm.particles and size < MAX_PARTICLES
        ):
            particle, last = size, None
        elif idle:
            last = min(idle, key=lambda each: each.number)
            particle = last.particle
        else:
            return None
        fold = number % self.problem.folds
        space = self.problem.space
        if not model or number < len(self.problem.starts):
            position = self.first_position()
            if CENTRE and number >= len(self.problem.starts):
                position = np.where(
                    self._seen.embed.unordered,
                    position,
                    position + CENTRE * (space.project(np.full(space.dimensions, 0.5)) - position),
                )
            return Move(particle, position, self.first_velocity(position), fold)
        rng = self.problem.rng(Stream.STEP, number)
        means = np.where(self._seen.usable, model.means, -np.inf)
        best = int(means.argmax())
        own = np.where(self._seen.particles == particle, means, -np.inf)
        personal = int(own.argmax()) if np.isfinite(own).any() else best
        positions = self._seen.positions
        position = positions[last.number] if last else self.first_position()
        velocity = np.array(last.velocity) if last else self.first_velocity(position)
        unordered = self._seen.embed.unordered
        swarm, shape = self.problem.swarm, (DRAWS, space.dimensions)
        if SCOUT and number % SCOUT == 0:
            peak = positions[best]
            for radius in np.geomspace(0.1, 0.02, SCOUT_ROUNDS) * np.sqrt(5 / space.dimensions):
                steps = radius * rng.standard_normal((24, space.dimensions))
                tries = space.project(peak + np.vstack([steps, -steps]))
                heights = model.mean_at(tries)
                slope = (heights[:24] - heights[24:]) @ steps
                line = space.project(
                    peak
                    + np.append(0, np.geomspace(0.002, 0.4, 15))[:, None] * slope / (np.linalg.norm(slope) + 1e-300)
                )
                peak = np.vstack([line, tries])[np.append(model.mean_at(line), heights).argmax()]
            if self.untried.mask(peak[None])[0]:
                return Move(particle, peak, np.clip(peak - position, -MAX_SPEED, MAX_SPEED), fold, personal, best)
        velocities = (
            swarm.inertia * velocity
            + swarm.cognitive * rng.random(shape) * (positions[personal] - position)
            + swarm.social * rng.random(shape) * (positions[best] - position)
        )
        if LOCAL:
            velocities[: int(LOCAL * DRAWS)] = positions[best] - position
        velocities += np.geomspace(JITTER_LOW, JITTER, DRAWS)[rng.permutation(DRAWS), None] * rng.standard_normal(shape)
        velocities = np.clip(velocities, -MAX_SPEED, MAX_SPEED)
        if unordered.any():
            pick = rng.random(shape)
            options = np.where(
                pick < MUTATION, rng.random(shape), np.where(pick < 0.5, positions[personal], positions[best])
            )
            velocities = np.where(unordered, options - position, velocities)
        candidates, velocities = stop_at_walls(space, position + velocities, velocities)
        mean, spreads, left_out = model.predict(candidates)
        variance = np.einsum("ij,ij->i", spreads, spreads) + LEFT * left_out + 1e-12
        gap = mean - means[best]
        if ACQ == "ucb":
            worth = mean + BETA * np.sqrt(variance)
        else:
            apart = spreads - model.spreads(np.array([best]))
            deviation = np.sqrt(
                variance if ACQ == "ei" else np.einsum("ij,ij->i", apart, apart) + LEFT * left_out + 1e-12
            )
            z = np.maximum(GREED * gap / deviation, -30)
            if ACQ in ("ei", "dei"):
                worth = deviation * (z * ndtr(z) + np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi))
            else:
                weights = np.exp(-0.5 * z**2) / deviation
                covariances = apart @ spreads.T + np.diag(LEFT * left_out)
                worth = weights @ covariances**2 / (variance + model.kernel.noise**2 + (BETA * gap) ** 2)
        chosen = int(np.where(self.untried.mask(candidates), worth, -np.inf).argmax())
        return Move(particle, self.untried.near(candidates[chosen], rng), velocities[chosen], fold, personal, best)
