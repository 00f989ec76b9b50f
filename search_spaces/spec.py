"""Spaces as config files write them: `{loguniform: [1e-5, 1e-2]}`."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from flocktune.search_spaces.parameters import Choice, Integer, LogUniform, Parameter, Simplex, Uniform
from flocktune.search_spaces.space import Space, naming

_RANGES: dict[str, Callable[..., Parameter]] = {"uniform": Uniform, "loguniform": LogUniform, "integer": Integer}
KINDS = [*_RANGES, "choice", "simplex"]
MISTAKEN_KINDS = ["low", "high", "min", "max"]  # a range as other tools write it, not fixed weights


def space_from_spec(spec: Mapping[str, Any]) -> Space:
    entries = {}
    for name, entry in spec.items():
        with naming(name):
            entries[name] = _entry_from_spec(entry)
    return Space(entries)


def ecmaf_spec(modalities: Sequence[str]) -> dict[str, Any]:
    """The ECMAF paper's particle (Eq. 19)."""
    return {
        "weights": {"simplex": list(modalities)},
        "learning_rate": {"loguniform": [1e-5, 1e-2]},
        "dropout": {"uniform": [0.0, 0.6]},
    }


def _entry_from_spec(entry: Any) -> Any:
    if isinstance(entry, list):
        raise ValueError(f"a bare list is ambiguous: write {{choice: {entry}}}, or name a range such as uniform")
    if not isinstance(entry, Mapping):
        return entry
    if "simplex" in entry and set(entry) <= {"simplex", "floor"}:
        return Simplex(entry["simplex"], entry.get("floor", 0.0))
    if set(entry) == {"choice"}:
        return Choice(entry["choice"])
    if len(entry) == 1 and (kind := next(iter(entry))) in _RANGES:
        if not isinstance(entry[kind], list) or len(entry[kind]) != 2:
            raise ValueError(f"{kind} needs two bounds, [low, high], got {entry[kind]!r}")
        return _RANGES[kind](*entry[kind])
    if entry and not set(entry) & {*KINDS, *MISTAKEN_KINDS} and _all_numbers(entry):
        return dict(entry)  # fixed weights
    unknown = [str(key) for key in entry if key not in KINDS]
    near = get_close_matches(unknown[0].lower(), [*KINDS, "floor"], n=1) if unknown else []
    hint = f"; did you mean {near[0]}?" if near else ""
    raise ValueError(f"expected a plain value or exactly one of {', '.join(KINDS)}, got {dict(entry)}{hint}")


def _all_numbers(entry: Mapping[str, Any]) -> bool:
    return all(isinstance(value, int | float) for value in entry.values())
