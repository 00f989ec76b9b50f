"""What a long search finds on an XGBoost task, against which regrets are measured."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.blackbox.front import non_dominated
from benchmarks.blackbox.rbv2 import SPACE, predict
from benchmarks.comparison.cache import cached
from flocktune.search_spaces.parameters import Array

SAMPLES, GENERATIONS, CHILDREN = 3000, 40, 500


@dataclass(frozen=True)
class Reference:
    front: list[list[float]]  # as costs, the most accurate first
    worst: list[float]  # each cost's highest in a random sample
    median_seconds: float  # of that sample
    mean_seconds: float

    @property
    def top(self) -> float:
        return -self.front[0][0]

    def normalize(self, costs: Array) -> Array:
        """Each cost from 0, the front's best, to 1, the sample's worst."""
        best = np.min(self.front, axis=0)
        return np.array((costs - best) / (self.worst - best))


def as_costs(results: Array) -> Array:
    """Rows of accuracy and seconds, as negated accuracy and log seconds."""
    return np.column_stack([-results[:, 0], np.log(results[:, 1])])


@cache
def reference(data: Path, openml_id: int) -> Reference:
    return Reference(**cached(f"references/rbv2-{openml_id}", lambda: vars(_search(data, openml_id))))


def _search(data: Path, openml_id: int, seed: int = 0) -> Reference:
    """An evolution strategy, whose parents are the front and each booster's most accurate settings."""

    def costs_at(positions: Array) -> Array:
        return as_costs(predict(data, openml_id, [SPACE.decode(each) for each in positions]))

    rng = np.random.default_rng(seed)
    positions = SPACE.sample(rng, SAMPLES)
    costs = sample = costs_at(positions)
    for radius in np.geomspace(0.6, 0.02, GENERATIONS):
        order = np.argsort(costs[:, 0])
        boosters = np.minimum(positions[order, 0] * 3, 2).astype(int)
        accurate = np.concatenate([order[boosters == booster][:10] for booster in range(3)])
        parents = np.concatenate([rng.choice(each, CHILDREN // 2) for each in (accurate, non_dominated(costs))])
        steps = rng.normal(0, radius, (CHILDREN, SPACE.dimensions)) * (rng.random((CHILDREN, SPACE.dimensions)) < 0.4)
        children = SPACE.project(positions[parents] + steps)
        positions, costs = np.vstack([positions, children]), np.vstack([costs, costs_at(children)])
    seconds = np.exp(sample[:, 1])
    front = costs[non_dominated(costs)].tolist()
    return Reference(front, sample.max(axis=0).tolist(), float(np.median(seconds)), float(seconds.mean()))
