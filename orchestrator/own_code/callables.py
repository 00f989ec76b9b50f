"""How a user's function reaches a worker, and which arguments it is called with."""

import inspect
import io
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from flocktune.search_spaces import Params


class Closure:
    """A function on its way to the workers, which load it only once they can import what it needs. Never stored."""

    def __init__(self, function: Callable[..., Any]) -> None:
        from ray import cloudpickle

        script, of_the_script = vars(sys.modules["__main__"]), {}

        base: Any = cloudpickle.CloudPickler

        class Pickler(base):  # type: ignore[misc]
            def reducer_override(self, each: Any) -> Any:
                if isinstance(each, type | FunctionType) and script.get(name := each.__name__) is each:
                    of_the_script[name] = each
                return super().reducer_override(each)

        try:
            (pickler := Pickler(content := io.BytesIO())).dump(function)
            pickler.dump(dict(of_the_script))
        except Exception as error:  # an object's own __reduce__ may raise anything
            raise ValueError(
                f"the function can't be sent to the workers: {error}. Make or open that object inside the function"
            ) from None
        self._pickled = content.getvalue()
        self._import_path = list(map(os.path.abspath, sys.path))

    def load(self, directory: Path) -> Callable[..., Any]:
        sys.path[:] = dict.fromkeys([str(directory), *sys.path, *self._import_path])
        try:
            function: Callable[..., Any] = (unpickler := pickle.Unpickler(io.BytesIO(self._pickled))).load()
            # `torch.save` and `Pool.map` look up the script's own classes and functions there, by name.
            vars(sys.modules["__main__"]).update(unpickler.load())
        except Exception as error:
            raise ValueError(f"loading it failed: {type(error).__name__}: {error}") from None
        if sys.platform == "linux":  # no other child could import them, since they have no file here
            multiprocessing.set_start_method("fork", force=True)
        return function


class Signature(NamedTuple):
    takes_fold: bool
    possible_fold: (
        str | None
    )  # a second parameter with a default, as in `lambda params, data=data`, which is left alone


def signature_of(function: Callable[..., Any], name: str) -> Signature:
    """Raises ValueError if no job could call it."""
    positional, named = arguments_for(function, {}, 0, 0, None)
    try:
        inspect.signature(function).bind(*positional, **named)
    except TypeError as error:
        raise ValueError(f"{name} must take (params, fold), (params, job) or (params): {error}") from None
    takes_fold, second = len(positional) > 1 or "fold" in named, _second_parameter(function)
    return Signature(takes_fold, second.name if second and not takes_fold else None)


def _second_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """What a second positional argument would go to, unless that is the seed's or the job's."""
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[:2]):
        if each.kind is each.VAR_POSITIONAL:
            return each
        if place and each.kind < each.VAR_POSITIONAL and each.name not in ("seed", "job"):
            return each
    return None


def arguments_for(
    function: Callable[..., Any], params: Params, fold: int, seed: int, job: object
) -> tuple[list[Any], dict[str, Any]]:
    names, second = inspect.signature(function).parameters, _second_parameter(function)
    named = {name: value for name, value in (("fold", fold), ("seed", seed), ("job", job)) if name in names}
    if second and (second.name == "fold" or ("fold" not in names and second.default is second.empty)):
        return [params, fold], {name: value for name, value in named.items() if name != "fold"}
    return [params], named
