"""Every error that is no bug. They live in the trainer because a stored model carries that folder alone."""


class FlocktuneError(Exception):
    """Its message tells the user what is wrong, so it is shown without a traceback."""


class InputError(FlocktuneError, ValueError):
    """A config, argument or run folder that can't be used. Nothing was started or changed."""


class DataError(InputError):
    """A table or a saved model can't be used. The message names the file, the column and the cause."""


class PlacementError(InputError):
    """A request for workers that the cluster can't meet."""


class JobsError(FlocktuneError, RuntimeError):
    """A cluster whose Jobs API can't be reached, or refuses."""


class SearchError(FlocktuneError, RuntimeError):
    """A search that can't go on. What it finished is in its journal."""


class DeviceError(SearchError):
    """A worker holds a GPU that it can't compute on. The message gives the remedy."""
