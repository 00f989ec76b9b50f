"""What an entry of a space is: a parameter, one written as in a config file, or a fixed value."""

import json
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from flocktune.search_spaces.parameters import Choice, Integer, LogUniform, Parameter, Simplex, Uniform

_RANGES: dict[str, type[Parameter]] = {"uniform": Uniform, "loguniform": LogUniform, "integer": Integer}
_CLASSES: dict[str, Any] = {**_RANGES, "choice": Choice, "simplex": Simplex}
KINDS = list(_CLASSES)
OPTIONS = {"uniform": ["step"], "integer": ["step", "log"], "simplex": ["floor"]}  # besides `when`, which all take
_ALL_OPTIONS = ["when", "step", "log", "floor"]
MISTAKEN_KINDS = ["low", "high", "min", "max"]  # a range as other tools write it, not fixed weights

# Where other libraries define their distributions. They are known by name, so that none has to be imported.
_DISTRIBUTION_MODULES = (
    *("ray.tune.search.sample", "optuna.distributions", "scipy.stats", "hyperopt", "skopt.space", "ConfigSpace"),
    *("syne_tune.config_space", "nevergrad.parametrization", "flaml.tune.sample", "ax.core.parameter"),
    *("keras_tuner.src.engine.hyperparameters", "autogluon.common.space", "torch.distributions"),
)
_USE_OURS = "use Uniform, LogUniform, Integer, Choice or Simplex from flocktune.search_spaces"


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put a parameter's name in front of any complaint about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def read_entry(entry: Any) -> Any:
    """A parameter or a fixed value. What may have been meant to be searched is never taken as fixed."""
    if isinstance(entry, Mapping) and set(entry) & {*KINDS, *MISTAKEN_KINDS}:
        entry = entry_from_spec(entry)
    if isinstance(entry, Mapping) and set(entry) == {"lower", "upper"}:
        raise ValueError(f"{dict(entry)} looks like a range: {_USE_OURS}")
    if isinstance(entry, Choice):
        for option in entry.options:
            _refuse_nested_parameters(option, "an option of a choice")
    elif not isinstance(entry, Parameter):
        refuse_foreign_distribution(entry)
        _refuse_nested_parameters(entry, "a list")
        if ambiguous := [each for each in _walk(entry) if _could_be_options(each)]:
            raise ValueError(
                f"{reprlib.repr(ambiguous[0])} could be options, bounds or one value: use Choice or a range such as "
                f"Uniform to search it, or Choice([{reprlib.repr(entry)}]) to fix it"
            )
    return entry


def entries_from_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    entries = {}
    for name, entry in spec.items():
        with naming(name):
            entries[name] = entry_from_spec(entry)
    return entries


def entry_from_spec(entry: Any) -> Any:
    """From `{loguniform: [1e-5, 1e-2]}` and the like."""
    if isinstance(entry, list):
        raise ValueError(f"a bare list is ambiguous: write {{choice: {entry}}}, or name a range such as uniform")
    if not isinstance(entry, Mapping):
        return entry
    if len(kinds := set(entry) - {*_ALL_OPTIONS}) == 1 and (kind := kinds.pop()) in KINDS:
        return _parameter(kind, entry[kind], {key: value for key, value in entry.items() if key != kind})
    if not set(entry) & {*KINDS, "when"} and any(isinstance(each, Mapping) for each in entry.values()):
        return entries_from_spec(entry)
    if entry and not set(entry) & {*KINDS, *MISTAKEN_KINDS} and _all_numbers(entry):
        return dict(entry)  # fixed weights
    unknown = [str(key) for key in entry if key not in (*KINDS, *_ALL_OPTIONS)]
    near = get_close_matches(unknown[0].lower(), [*KINDS, *_ALL_OPTIONS], n=1) if unknown else []
    hint = f"; did you mean {near[0]}?" if near else ""
    raise ValueError(f"expected a plain value or exactly one of {', '.join(KINDS)}, got {dict(entry)}{hint}")


def _parameter(kind: str, values: Any, options: dict[str, Any]) -> Parameter:
    if unused := options.keys() - {"when", *OPTIONS.get(kind, ())}:
        hint = "; for floats on a log scale, write loguniform" * (kind == "uniform" and "log" in unused)
        raise ValueError(f"{kind} takes no {min(unused)}{hint}")
    if kind not in _RANGES:
        values = [values]
    elif not isinstance(values, list | tuple) or len(values) != 2:
        raise ValueError(f"{kind} needs two bounds, [low, high], got {values!r}")
    parameter: Parameter = _CLASSES[kind](*values, **options)
    return parameter


def as_spec(entry: Any) -> Any:
    """An entry as a config file writes it. Raises ValueError for one that a file can't hold."""
    if is_group(entry):
        return specs_of(entry)
    if isinstance(entry := read_entry(entry), Parameter):
        kind = next(name for name, each in _CLASSES.items() if isinstance(entry, each))
        own = {name: getattr(entry, name) for name in ("when", *OPTIONS.get(kind, ()))}
        values = (getattr(entry, name) for name in ("low", "high", "options", "names") if hasattr(entry, name))
        entry = {kind: [*values] if kind in _RANGES else list(next(values))}
        entry |= {name: value for name, value in own.items() if value != getattr(_CLASSES[kind], name)}
    try:
        return json.loads(json.dumps(entry))
    except TypeError as error:
        raise ValueError(f"a run folder keeps its space as JSON: {error}") from None


def specs_of(entries: Mapping[str, Any]) -> dict[str, Any]:
    specs = {}
    for name, entry in entries.items():
        with naming(name):
            specs[name] = as_spec(entry)
    return specs


def is_group(entry: Any) -> bool:
    """Whether it is a dict of further entries, of which at least one is searched."""
    if not isinstance(entry, Mapping) or is_written_as_in_a_config(entry):
        return False
    return any(
        isinstance(each, Parameter) or is_written_as_in_a_config(each) or is_group(each) for each in entry.values()
    )


def refuse_foreign_distribution(value: Any) -> None:
    if any(kind.__module__.startswith(_DISTRIBUTION_MODULES) for kind in type(value).__mro__):
        kind = type(value)
        tune = "; SwarmSearch also takes Tune's, in a plain dict" if kind.__module__.startswith("ray.") else ""
        raise ValueError(f"{kind.__module__}.{kind.__name__} is another library's distribution: {_USE_OURS}{tune}")
    if isinstance(value, type) and issubclass(value, Parameter):
        raise ValueError(f"{value.__name__} is the class itself: call it with its bounds or options")


def _refuse_nested_parameters(value: Any, place: str) -> None:
    for each in _walk(value):
        refuse_foreign_distribution(each)
        if isinstance(each, Parameter) or is_written_as_in_a_config(each):
            raise ValueError(f"{each} can't be searched inside {place}: give it a name of its own in the space")


def is_written_as_in_a_config(entry: Any) -> bool:
    if not (isinstance(entry, Mapping) and set(entry) <= {*KINDS, *_ALL_OPTIONS}):
        return False
    return any(isinstance(entry.get(kind), list | tuple) for kind in KINDS)


def _could_be_options(value: Any) -> bool:
    """A matrix or a data frame is data, and a text or a dict is one value."""
    is_flat = getattr(value, "ndim", 1) == 1
    return isinstance(value, Collection | Iterator) and not isinstance(value, str | bytes | Mapping) and is_flat


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _walk(item)


def _all_numbers(entry: Mapping[str, Any]) -> bool:
    return all(isinstance(value, int | float) for value in entry.values())
