"""What happens to a particle at a wall."""

import numpy as np

from flocktune.search_spaces import Space
from flocktune.search_spaces.parameters import Array


def stop_at_walls(space: Space, positions: Array, velocities: Array) -> tuple[Array, Array]:
    """Bring moved positions back into the space. A component that met a wall loses its velocity."""
    inside = space.project(positions)
    return inside, np.where((inside <= 0) | (inside >= 1), 0.0, velocities)
