"""Pareto fronts and hypervolumes of two costs, where lower is better. A point is a row."""

import numpy as np
from numpy.typing import NDArray

from flocktune.search_spaces.parameters import Array


def non_dominated(costs: Array) -> NDArray[np.intp]:
    """The indices of the front, by rising first cost."""
    order = np.lexsort(costs.T[::-1])
    lowest = np.minimum.accumulate(costs[order, 1])
    return order[np.diff(lowest, prepend=np.inf) < 0]


def hypervolume(costs: Array) -> float:
    """The area that the points dominate, up to the reference point (1, 1)."""
    first, second = np.minimum(costs[non_dominated(costs)], 1).T
    return float(np.diff(first, append=1) @ (1 - second))
