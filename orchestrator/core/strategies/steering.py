"""Where a guided particle goes: many draws of Eq. 20, of which the model picks one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flocktune.orchestrator.core.strategies.base import MAX_SPEED, Problem, stop_at_walls
from flocktune.orchestrator.core.strategies.feasibility import Feasibility
from flocktune.orchestrator.core.strategies.gaussian_process import Indices
from flocktune.orchestrator.core.strategies.surrogate import Surrogate
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array

DRAWS = 96
NEW_OPTION = 0.2  # how often a choice is drawn afresh rather than taken from a best
SCOUT_GAIN = 0.3  # the least predicted gain at which `scout` moves, in posterior deviations of that gain
FOCUS = 0.8  # how much further behind a candidate counts on the roughest surface than on the smoothest
MODEL_ERROR = 0.4  # further noise at a candidate, as a share of its predicted gap to the best
LIKELY = 0.9  # a draw counts if its chance of success is this share of the best draw's
SCOUT_CHANCE = 0.7  # the probability of success below which `scout` is penalized
BARRIER = 10.0  # that penalty, in standardized scores for each unit of log probability
CLIMBERS = 4
STRIDES = np.geomspace(0.1, 1.2, 48)[:, None]


@dataclass(frozen=True)
class Particle:
    position: Array
    velocity: Array
    personal_best: Array
    global_best: Array  # or a leader for each draw


def draw_moves(
    problem: Problem, particle: Particle, turbulence: tuple[float, float], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Positions that the particle could move to, and its velocity at each."""
    space, swarm, shape = problem.space, problem.swarm, (DRAWS, problem.space.dimensions)
    velocities = (
        swarm.inertia * particle.velocity
        + swarm.cognitive * rng.random(shape) * (particle.personal_best - particle.position)
        + swarm.social * rng.random(shape) * (particle.global_best - particle.position)
        + np.geomspace(*turbulence, DRAWS)[:, None] * rng.standard_normal(shape)
    ).clip(-MAX_SPEED, MAX_SPEED)
    if space.unordered.any():
        # Nothing lies between two options, so the particle jumps to one.
        pick = rng.random(shape)
        bests = np.where(pick < 0.5, particle.personal_best, particle.global_best)
        options = np.where(pick < NEW_OPTION, rng.random(shape), bests)
        velocities = np.where(space.unordered, options - particle.position, velocities)
    return stop_at_walls(space, particle.position + velocities, velocities)


def likely_to_succeed(feasibility: Feasibility, positions: Array) -> Indices:
    log_chances = feasibility.log_chances(positions)
    return np.flatnonzero(log_chances >= log_chances.max() + np.log(LIKELY))


def acquisition(model: Surrogate, candidates: Array, best: Array) -> Array:
    """How much a fold at each candidate would tell about which of them beat the best.

    Under noise this beats expected improvement, which resamples the optimum, though the points around it locate it.
    """
    prediction = model.predict(np.vstack([best, candidates]))
    spreads, left_out = prediction.spreads[1:], prediction.left_out[1:] + 1e-12
    # The rougher the surface, the less a distant fold says about the optimum.
    gaps = (prediction.means[1:] - prediction.means[0]) * (1 + FOCUS * (1 - model.kernel.smoothness))
    leads = spreads - prediction.spreads[0]
    deviations = np.sqrt(np.einsum("ij,ij->i", leads, leads) + left_out)
    # How fast each candidate's expected improvement grows with the variance of its lead.
    sensitivities = np.exp(-0.5 * np.minimum(np.abs(gaps / deviations), 20) ** 2) / deviations
    covariances = leads @ spreads.T + np.diag(left_out)
    variances = np.einsum("ij,ij->i", spreads, spreads) + left_out + model.kernel.noise**2 + (MODEL_ERROR * gaps) ** 2
    return np.array(sensitivities @ covariances**2 / variances)


def scout(
    model: Surrogate, feasibility: Feasibility, space: Space, start: Array, rng: np.random.Generator
) -> Array | None:
    """A local maximum of the posterior mean, by hill climbing from `start`. None if it gains too little."""
    floor = min(np.log(SCOUT_CHANCE), feasibility.log_chances(start[None])[0])

    def height_at(positions: Array) -> Array:
        # The best settings often lie just short of those that fail, so the scout follows that edge.
        return np.array(model.mean_at(positions) + BARRIER * np.minimum(feasibility.log_chances(positions) - floor, 0))

    summit = start
    for radius in np.geomspace(0.1, 0.02, 4) * np.sqrt(5 / space.dimensions):
        steps = radius * rng.standard_normal((24, space.dimensions))
        around = space.project(summit + np.vstack([steps, -steps]))
        heights = height_at(around)
        slope = np.subtract(*np.split(heights, 2)) @ steps
        strides = np.append(0, np.geomspace(0.002, 0.4, 15))[:, None]
        uphill = space.project(summit + strides * slope / (np.linalg.norm(slope) or 1))
        summit = np.vstack([uphill, around])[np.append(height_at(uphill), heights).argmax()]
    both = model.predict(np.array([start, summit]))
    gain_deviation = np.linalg.norm(both.spreads[1] - both.spreads[0])
    return summit if both.means[1] - both.means[0] > SCOUT_GAIN * gain_deviation else None


def mutate(space: Space, positions: Array, rng: np.random.Generator) -> Array:
    """Each with some coordinates drawn afresh. A sixth of those land on a wall, where optima often lie."""
    redrawn = rng.random(positions.shape) < rng.uniform(0.05, 0.55, (len(positions), 1))
    return space.project(np.where(redrawn, rng.uniform(-0.1, 1.1, positions.shape), positions))


def leaps(height_at: Callable[[Array], Array], space: Space, start: Array, rng: np.random.Generator) -> Array:
    """Try each coordinate alone at either wall and at random. Row i then makes the i changes that gained most.

    Further rows go half as far. Random steps would take too long to reach a corner in many dimensions.
    """
    count = space.dimensions
    axes, values = np.arange(count), np.vstack([np.zeros(count), np.ones(count), rng.random(count)])
    probes = np.where(np.eye(count, dtype=bool), values[:, None], start).reshape(-1, count)
    heights = height_at(space.project(np.vstack([start, probes])))
    gains = (heights[1:] - heights[0]).reshape(values.shape)
    ranks = np.argsort(np.argsort(-gains.max(axis=0), kind="stable"))
    taken = (ranks < np.arange(count + 1)[:, None]) & (gains.max(axis=0) > 0)
    steps = taken * (values[gains.argmax(axis=0), axes] - start)
    return space.project(start + np.vstack([steps, np.where(space.unordered, steps, steps / 2)]))


def climb(
    height_at: Callable[[Array], Array],
    space: Space,
    starts: Array,
    shape: Array,
    rounds: int,
    rng: np.random.Generator,
) -> Array:
    """The highest position that rounds of ever smaller random steps find. `shape` has a row for each kind of step."""
    positions, heights = starts, height_at(starts) if len(starts) > 1 else np.full(1, -np.inf)
    for level in range(rounds):
        best = np.argsort(-heights, kind="stable")[:CLIMBERS]
        steps = 0.43**level * STRIDES * rng.standard_normal((len(STRIDES), len(shape))) @ shape
        around = space.project(positions[np.resize(best, len(STRIDES))] + steps * ~space.unordered)
        positions, heights = np.vstack([positions[best], around]), np.append(heights[best], height_at(around))
    return np.array(positions[heights.argmax()])
