"""How a user's function reaches a worker, and which arguments it is called with."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flocktune.search_spaces import Params


class Closure:
    """A function on its way to the workers, which load it only once they can import what it needs. Never stored."""

    def __init__(self, function: Callable[..., Any]) -> None:
        from ray import cloudpickle

        try:
            self._pickled: bytes = cloudpickle.dumps(function)
        except Exception as error:  # an object's own __reduce__ may raise anything
            raise ValueError(
                f"the function can't be sent to the workers: {error}. Make or open that object inside the function"
            ) from None
        self._import_path = list(map(os.path.abspath, sys.path))

    def load(self, directory: Path) -> Callable[..., Any]:
        sys.path[:] = dict.fromkeys([str(directory), *sys.path, *self._import_path])
        function: Callable[..., Any] = pickle.loads(self._pickled)
        return function


def second_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """What a second positional argument would go to, unless that is the seed's."""
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[:2]):
        if each.kind is each.VAR_POSITIONAL or (place and each.kind < each.VAR_POSITIONAL and each.name != "seed"):
            return each
    return None


def takes_fold(function: Callable[..., Any]) -> bool:
    """A parameter with another name and a default, as in `lambda params, data=data`, is left alone."""
    second = second_parameter(function)
    return "fold" in inspect.signature(function).parameters or bool(second and second.default is second.empty)


def arguments_for(
    function: Callable[..., Any], params: Params, fold: int | None, seed: int
) -> tuple[list[Any], dict[str, Any]]:
    names, second = inspect.signature(function).parameters, second_parameter(function)
    named = {name: value for name, value in (("fold", fold), ("seed", seed)) if name in names}
    if second and (second.name == "fold" or ("fold" not in names and second.default is second.empty)):
        return [params, fold], {name: value for name, value in named.items() if name != "fold"}
    return [params], named
