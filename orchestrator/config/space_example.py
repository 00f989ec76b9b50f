"""A value of every parameter of a space, for those who need the names that its points can have."""

import numpy as np

from flocktune.search_spaces import Params, Space


def example_values(space: Space) -> Params:
    """By the entries' names, and whatever their conditions."""
    corner = space.project(np.zeros(space.dimensions))
    return {name: each.decode(corner[space.slices[name]]) for name, each in space.parameters.items()}
