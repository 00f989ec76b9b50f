"""What to try next: a wider range for a parameter that ended at the edge of what was searched."""

from collections.abc import Iterator
from typing import Any

from flocktune.orchestrator.analysis.tables import shown
from flocktune.search_spaces import Choice, Integer, LogUniform, Params, Simplex, Space, Uniform
from flocktune.search_spaces.parameters import Parameter

_NEAR = 0.02  # of the range
_FEWEST_VALUES = 3  # of two, each is a bound


def bound_hints(space: Space, params: Params) -> list[str]:
    values = space.values_in(params).items()
    return [hint for name, value in values for hint in _hints(name, space.parameters[name], value)]


def _hints(name: str, parameter: Parameter, value: Any) -> Iterator[str]:
    if (parameter.count or _FEWEST_VALUES) < _FEWEST_VALUES:
        return
    match parameter:
        case Simplex():
            for weight, floor, share in zip(parameter.names, parameter.floors, parameter.encode(value), strict=True):
                # Among many weights, a small one is nothing special.
                if share <= _NEAR * min(1, 3 / parameter.dimensions):
                    advice = (
                        "a lower floor may score better"
                        if floor
                        else "it can go no lower, so no wider range would help"
                    )
                    yield f"{name}.{weight} is {value[weight]:.3g}, at or near its floor of {floor:g}: {advice}."
        case Uniform() | LogUniform() | Integer():
            [share] = parameter.encode(value)
            if share <= _NEAR or value == parameter.low:
                yield _widen(name, value, "lower", parameter.low)
            elif share >= 1 - _NEAR or value == parameter.high:
                yield _widen(name, value, "upper", parameter.high)
        case Choice(options=options) if all(type(option) in (int, float) for option in options):
            if value in (min(options), max(options)):
                yield _widen(name, value, "lower" if value == min(options) else "upper", value)


def _widen(name: str, value: float, side: str, bound: float) -> str:
    where = (
        f"on its {side} bound" if shown(float(value)) == shown(float(bound)) else f"near its {side} bound of {bound:g}"
    )
    return f"{name} is {shown(value)}, {where}: if it can go further, a wider range may score better."
