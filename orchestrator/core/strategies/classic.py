"""The ECMAF paper's particle swarm, on pyswarms' backend: generations, a global best, and every fold."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.strategies.base import MAX_SPEED, SwarmSettings, stop_at_walls
from flocktune.orchestrator.core.strategies.generational import GenerationalSwarm, Step, positions_of
from flocktune.search_spaces.parameters import Array


class ClassicSwarm(GenerationalSwarm):
    def step(self, past: list[Evaluation], costs: Array, rng: np.random.Generator) -> Step:
        current = past[-self.size :]
        global_best = int(costs.argmin())
        own = costs.reshape(-1, self.size).argmin(axis=0) * self.size + np.arange(self.size)
        # A particle that has only ever failed has no best of its own to go back to.
        personal_bests: list[int] = np.where(np.isfinite(costs[own]), own, global_best).tolist()
        moved = advance(
            positions_of(current),
            np.array([each.velocity for each in current]),
            positions_of([past[number] for number in personal_bests]),
            np.array(past[global_best].position),
            self.problem.swarm,
            rng,
        )
        return Step(*stop_at_walls(self.problem.space, *moved), global_best, personal_bests)


def advance(
    positions: Array,
    velocities: Array,
    personal_bests: Array,
    global_best: Array,
    settings: SwarmSettings,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """One step of Eq. 20, without pyswarms' side effects: positions, not yet held to the space, and velocities."""
    backend = _import_quietly()
    swarm = backend.Swarm(
        position=positions,
        velocity=velocities,
        pbest_pos=personal_bests,
        best_pos=global_best,
        options={"w": settings.inertia, "c1": settings.cognitive, "c2": settings.social},
    )
    # pyswarms draws from `np.random`, which every thread shares. This copy of its function finds `rng` there instead.
    original = backend.compute_velocity
    compute_velocity = FunctionType(original.__code__, {**original.__globals__, "np": SimpleNamespace(random=rng)})
    swarm.velocity = compute_velocity(swarm, (-MAX_SPEED, MAX_SPEED), _clamp, None)
    return backend.compute_position(swarm, None, None), swarm.velocity


def _clamp(velocity: Array, clamp: tuple[float, float], **_: object) -> Array:
    """In place of pyswarms' handler, which sets up logging again whenever one is made."""
    return np.clip(velocity, *clamp)


@cache
def _import_quietly() -> ModuleType:
    """Unless LOG_CFG names a logging set-up, the import writes report.log and replaces the root log handlers."""
    before = os.environ.get("LOG_CFG")
    os.environ["LOG_CFG"] = str(Path(__file__).with_name("pyswarms_logging.yaml"))
    try:
        return import_module("pyswarms.backend")
    finally:
        if before is None:
            del os.environ["LOG_CFG"]
        else:
            os.environ["LOG_CFG"] = before
