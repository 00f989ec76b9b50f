"""Which parameters exist at a position, where some have a `when`."""

import math
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.search_spaces.entries import naming
from flocktune.search_spaces.parameters import Array, Parameter, Simplex, same

MAX_PARENTS = 16  # counting a space's points may take a step for each combination of them


class Conditions:
    """A parent is a parameter that a `when` names. Its values are known here by their coordinates."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._parameters = {name: each for name, each in entries.items() if isinstance(each, Parameter)}
        self._needs: dict[str, dict[str, set[float]]] = {}  # by parameter, then by parent
        self._never: set[str] = set()  # ruled out by a fixed value
        for name, parameter in self._parameters.items():
            if parameter.when is not None:
                with naming(name), naming("when"):
                    self._read(name, parameter.when, entries)
        self.parents = {parent for needs in self._needs.values() for parent in needs}
        if len(self.parents) > MAX_PARENTS:
            raise ValueError(f"conditions name {len(self.parents)} parameters; the limit is {MAX_PARENTS}")
        sorter = TopologicalSorter(dict.fromkeys(self._parameters, ()))
        for name, needs in self._needs.items():
            sorter.add(name, *needs)
        try:
            self.order = list(sorter.static_order())  # parents first
        except CycleError as error:
            raise ValueError(f"these conditions go in a circle: {' needs '.join(error.args[1][::-1])}") from None

    def __bool__(self) -> bool:
        return bool(self._needs)

    def is_active(self, name: str, chosen: Mapping[str, float]) -> bool:
        """`chosen` has the coordinates of the active parents that come before it."""
        needs = self._needs.get(name, {})
        return name not in self._never and all(chosen.get(parent) in wanted for parent, wanted in needs.items())

    def masks(self, coordinates: Mapping[str, Array]) -> dict[str, NDArray[np.bool_]]:
        """As `is_active`, for each conditional parameter at many positions, given its parents' snapped coordinates."""
        masks: dict[str, NDArray[np.bool_]] = {}
        for name in filter(self._needs.__contains__, self.order):
            masks[name] = np.array(name not in self._never)
            for parent, wanted in self._needs[name].items():
                # NumPy's logarithm of an array may differ from that of a number in its last digit.
                meets = (np.abs(coordinates[parent][..., None] - [*wanted]) < 1e-15).any(axis=-1)
                masks[name] = masks[name] & meets & masks.get(parent, True)
        return masks

    def count_points(self) -> float:
        """The distinct points, which are infinitely many if a continuous parameter can be active."""
        return self._count([name for name in self.order if name not in self._never], {})

    def _count(self, undecided: list[str], chosen: Mapping[str, float]) -> float:
        """Groups that no condition links multiply. Within one, its first parameter's values are gone through."""
        groups: dict[str, list[str]] = {}  # by each of their members
        for name in undecided:
            needs = self._needs.get(name, {})
            if all(parent in groups or chosen.get(parent) in wanted for parent, wanted in needs.items()):
                linked = {name}.union(*(groups[parent] for parent in needs if parent in groups))
                groups |= {key: [each for each in undecided if each in linked] for key in linked}
        total: float = 1
        for first, *rest in (group for name, group in groups.items() if name == group[0]):
            if (count := self._parameters[first].count) is None:
                return math.inf
            named = set[float]().union(*(self._needs[name].get(first, ()) for name in rest if name in self._needs))
            branches = [(1, {first: each}) for each in named] + [(count - len(named), {})]
            total *= sum(values * self._count(rest, {**chosen, **choice}) for values, choice in branches if values)
        return total

    def _read(self, name: str, when: Any, entries: Mapping[str, Any]) -> None:
        if not (isinstance(when, Mapping) and when):
            raise ValueError(f"must give values by another parameter's name, as {{optimizer: [sgd]}}; got {when!r}")
        self._needs[name] = {}
        for parent, given in when.items():
            if parent not in entries:
                raise ValueError(f"{parent!r} is not in the space, which has {', '.join(map(str, entries))}")
            with naming(parent):
                if not (values := listed(given)):
                    raise ValueError("needs at least one value")
                if not isinstance(entry := entries[parent], Parameter):
                    self._never.update(() if any(same(entry, each) for each in values) else [name])
                elif entry.count is None or isinstance(entry, Simplex):
                    raise ValueError("is continuous; a condition needs a choice, an integer or a range with a step")
                else:
                    self._needs[name][parent] = {float(entry.encode(each)[0]) for each in values}


def listed(values: Any) -> list[Any]:
    """The values of a condition, which may be written as a single one."""
    return list(values) if isinstance(values, list | tuple | range | set) else [values]
