"""The grey wolf optimizer: the pack closes in on the three best evaluations so far."""

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.strategies.generational import GenerationalSwarm, Step, positions_of
from flocktune.search_spaces.parameters import Array

LEADERS = 3
# The textbook shrinks the reach to 0 over a known number of generations. A budget here can be raised, so it decays.
REACH_DECAY = 0.85


class GreyWolf(GenerationalSwarm):
    def step(self, past: list[Evaluation], costs: Array, rng: np.random.Generator) -> Step:
        best = [int(number) for number in np.argsort(costs, kind="stable")[:LEADERS] if np.isfinite(costs[number])]
        # Distances scale the leader's coordinates, so they are taken from the middle of the box, favouring no wall.
        leaders = positions_of([past[number] for number in best])[:, None, :] - 0.5
        wolves = positions_of(past[-self.size :]) - 0.5
        reach = 2 * REACH_DECAY ** (len(past) // self.size - 1)
        shape = (len(best), *wolves.shape)
        distances = np.abs(rng.uniform(0, 2, shape) * leaders - wolves)
        targets = leaders - rng.uniform(-reach, reach, shape) * distances
        positions = self.problem.space.project(targets.mean(axis=0) + 0.5)
        return Step(positions, positions - 0.5 - wolves, best[0])
