"""What can go wrong with a cluster."""


class PlacementError(ValueError):
    """A request that the cluster can't meet."""


class JobsError(RuntimeError):
    """A cluster whose Jobs API can't be reached, or refuses."""
