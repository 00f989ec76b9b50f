"""The ECMAF paper's particle swarm: generations, a global best, and every fold of every evaluation."""

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.strategies.generational import GenerationalSwarm, Step, positions_of
from flocktune.orchestrator.core.strategies.motion import stop_at_walls
from flocktune.orchestrator.core.strategies.pyswarms_backend import advance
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
