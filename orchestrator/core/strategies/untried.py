"""Keeps a search of integers and choices from evaluating a point twice."""

from itertools import count

import numpy as np
from numpy.typing import NDArray

from flocktune.orchestrator.core.history import History
from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array


class Untried:
    def __init__(self, space: Space, history: History) -> None:
        self._space = space
        self._history = history
        self._tried: set[bytes] = set()
        self._read = 0

    def mask(self, positions: Array) -> NDArray[np.bool_]:
        """Which rows have parameters that no evaluation has had."""
        if fresh := self._history.evaluations[self._read :]:
            self._tried.update(row.tobytes() for row in self._space.snap(np.array([each.position for each in fresh])))
            self._read += len(fresh)
        return np.array([row.tobytes() not in self._tried for row in self._space.snap(positions)])

    def near(self, position: Array, rng: np.random.Generator) -> Array:
        """The position itself if it is untried, else an untried one nearby. The space must not be used up."""
        space = self._space
        if self.mask(position[None])[0]:
            return position
        radii = np.geomspace(0.01, 1, 128)[:, None]
        nearby = space.project(position + radii * rng.standard_normal((len(radii), space.dimensions)))
        if (untried := self.mask(nearby)).any():
            return np.array(nearby[untried.argmax()])
        # So few points are left that chance misses them: go through the grid.
        return next(point for index in count() if self.mask((point := self._grid_point(index))[None])[0])

    def _grid_point(self, index: int) -> Array:
        coordinates = []
        for values in self._space.counts.tolist():
            index, digit = divmod(index, values or len(self._tried) + 1)
            coordinates.append((digit + 0.5) / (values or len(self._tried) + 1))
        return self._space.project(np.array(coordinates))
