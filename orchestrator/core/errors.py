"""The two ways a search can be stopped by something other than a bug."""


class InputError(ValueError):
    """A config, table or run folder that can't be used. Nothing was started or changed."""


class SearchError(RuntimeError):
    """A search that can't go on. What it finished is in its journal."""
