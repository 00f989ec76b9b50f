"""A space of named parameters, and positions in it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.search_spaces.conditions import Conditions, listed
from flocktune.search_spaces.entries import entries_from_spec, is_group, naming, read_entry
from flocktune.search_spaces.parameters import Array, Choice, Integer, Parameter, Simplex, same

Params = dict[str, Any]

MAX_DIMENSIONS = 100


def detached(value: Any) -> Any:
    """A copy of nested dicts and lists. Other objects are shared, since not everything can be copied."""
    if type(value) is dict:
        return {key: detached(item) for key, item in value.items()}
    return [detached(item) for item in value] if type(value) is list else value


class Space:
    """Parameters by name, as objects or as a config file writes them. A plain value fixes its parameter,
    and dicts may nest.

    A position is a point of the unit box in which each simplex's coordinates sum to 1.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        if not isinstance(entries, Mapping):
            raise ValueError(f"a space is a dict of parameters by name, got {type(entries).__name__}")
        self.as_given = entries
        self.entries: dict[str, Any] = {}  # a nested one has its keys, joined by dots, as its name
        self._paths: dict[str, tuple[str, ...]] = {}
        self._add(entries, ())
        self.parameters = {name: entry for name, entry in self.entries.items() if isinstance(entry, Parameter)}
        self.slices: dict[str, slice] = {}
        self.dimensions = 0
        for name, parameter in self.parameters.items():
            self.slices[name] = slice(self.dimensions, self.dimensions + parameter.dimensions)
            self.dimensions += parameter.dimensions
        if not self.parameters:
            raise ValueError("nothing to search: give at least one parameter a range, choices or a simplex")
        if self.dimensions > MAX_DIMENSIONS:
            raise ValueError(f"{self.dimensions} dimensions to search; the limit is {MAX_DIMENSIONS}")
        by_coordinate = [each for each in self.parameters.values() for _ in range(each.dimensions)]
        self.unordered = np.array([isinstance(each, Choice) for each in by_coordinate])
        self.ranges = np.array([not isinstance(each, Choice | Simplex) for each in by_coordinate])
        # The values along each coordinate, 0 where it is continuous.
        self.counts = np.array([each.count or 0 for each in by_coordinate])
        self._binned = (self.counts > 0) & (self.ranges | self.unordered)
        self._log_integers = [
            (self.slices[name], each)
            for name, each in self.parameters.items()
            if isinstance(each, Integer) and each.log
        ]
        self._simplices = [
            (self.slices[name], each) for name, each in self.parameters.items() if isinstance(each, Simplex)
        ]
        self._conditions = Conditions(self.entries)
        # The coordinates on which conditions depend.
        self.switches = np.isin(range(self.dimensions), [self.slices[name].start for name in self._conditions.parents])

    @cached_property
    def size(self) -> int | None:
        """The number of distinct points, if that is finite."""
        return None if (count := self._conditions.count_points()) == math.inf else int(count)

    def __repr__(self) -> str:
        return f"Space({self.as_given!r})"

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Uniform positions, one to a row."""
        return np.hstack([parameter.sample(rng, count) for parameter in self.parameters.values()])

    def project(self, positions: Array) -> Array:
        """The nearest positions inside the space, along the last axis."""
        inside: Array = np.clip(positions, 0.0, 1.0)
        for columns, simplex in self._simplices:
            inside[..., columns] = simplex.project(positions[..., columns])
        return inside

    def snap(self, positions: Array) -> Array:
        """So that equal parameters have equal positions: each in the middle of its bin, and the inactive ones alike."""
        bins = np.maximum(self.counts, 1)
        middles = (np.minimum(np.floor(positions * bins), bins - 1) + 0.5) / bins
        snapped = np.where(self._binned, middles, positions + 0.0)  # adding zero turns -0.0 into 0.0
        for columns, integer in self._log_integers:
            snapped[..., columns] = integer.snap_on_log_scale(positions[..., columns])
        if self._conditions:
            parents = {name: snapped[..., self.slices[name].start] for name in self._conditions.parents}
            for name, active in self._conditions.masks(parents).items():
                parameter, columns = self.parameters[name], self.slices[name]
                idle = 0.0 if isinstance(parameter, Choice) else _middle(parameter)  # 0 is none of a choice's options
                snapped[..., columns] = np.where(active[..., None], snapped[..., columns], idle)
        return snapped

    def branches(self, positions: Array) -> NDArray[np.bool_]:
        """For each position, which of the conditional parameters are active. The space must have some."""
        snapped = self.snap(positions)
        parents = {name: snapped[..., self.slices[name].start] for name in self._conditions.parents}
        return np.column_stack(
            [np.broadcast_to(each, len(positions)) for each in self._conditions.masks(parents).values()]
        )

    def grid_point(self, index: int, resolution: int) -> Array:
        """Counting up from 0 reaches every point, with `resolution` values along each continuous coordinate."""
        position = np.full(self.dimensions, 0.5)

        def take_digits(name: str) -> Array:
            nonlocal index
            parameter, coordinates = self.parameters[name], []
            for _ in range(parameter.dimensions):
                index, digit = divmod(index, count := parameter.count or resolution)
                coordinates.append(parameter.coordinate_of(digit, count))
            return np.array(coordinates)

        for name, coordinates in self._active(take_digits).items():
            position[self.slices[name]] = coordinates
        return self.project(position)

    def example_values(self) -> Params:
        """A value of every parameter, by its name and whatever its conditions."""
        corner = self.project(np.zeros(self.dimensions))
        return {name: each.decode(corner[self.slices[name]]) for name, each in self.parameters.items()}

    def decode(self, position: Array) -> Params:
        values = {name: parameter.decode(position[self.slices[name]]) for name, parameter in self.parameters.items()}
        return self.params_with(values)

    def params_with(self, values: Mapping[str, Any]) -> Params:
        """From values by the parameters' names: nested as the space is, with what it fixes, less what is inactive."""

        def coordinates_of(name: str) -> Array:
            matters = name in self._conditions.parents or name not in values  # any other value may be out of range
            return self._encode(name, values) if matters else np.zeros(1)

        active = self._active(coordinates_of) if self._conditions else self.parameters
        params: Params = {}
        for name, entry in self.entries.items():
            *groups, key = self._paths[name]
            group = reduce(lambda outer, inner: outer.setdefault(inner, {}), groups, params)
            if name not in self.parameters:
                group[key] = detached(entry)
            elif name in active:
                group[key] = values[name]
        return params

    def values_in(self, params: Mapping[str, Any]) -> Params:
        """The searched values that `params` holds, by the parameters' names. It may have those as its own keys."""
        values = {}
        for name in self.parameters:
            with suppress(LookupError, TypeError):
                values[name] = params[name] if name in params else reduce(getitem, self._paths[name], params)
        return values

    def rules_out(self, name: str, values: Mapping[str, Any]) -> bool:
        """Whether one of these values, by the parameters' names, fails a condition of that entry."""
        when = self.parameters[name].when if name in self.parameters else None
        return any(parent in values and values[parent] not in listed(wanted) for parent, wanted in (when or {}).items())

    def encode_whole(self, params: Mapping[str, Any]) -> Array:
        """As `encode`, for exactly what a job of this space gets: with its fixed values, and with nothing further."""
        position, ours = self.encode(params), self.params_with(self.values_in(params))
        if difference := _first_difference(params, ours):
            raise ValueError(difference)
        return position

    def contains(self, params: Mapping[str, Any]) -> bool:
        try:
            self.encode(params)
        except ValueError:
            return False
        return True

    def encode(self, params: Mapping[str, Any]) -> Array:
        """An inactive parameter needs no value, and is put in the middle of its range."""
        values = self.values_in(params)
        active = self._active(lambda name: self._encode(name, values))
        return np.concatenate(
            [active[name] if name in active else _middle(parameter) for name, parameter in self.parameters.items()]
        )

    def _add(self, entries: Mapping[str, Any], groups: tuple[str, ...]) -> None:
        for key, entry in entries.items():
            name = ".".join(map(str, (*groups, key))) if groups else key
            if is_group(entry):
                self._add(entry, (*groups, key))
            elif name in self.entries:
                raise ValueError(f"{name}: is given twice, once nested and once with a dot")
            else:
                with naming(name):
                    self.entries[name], self._paths[name] = read_entry(entry), (*groups, key)

    def _active(self, coordinates_of: Callable[[str], Array]) -> dict[str, Array]:
        """The coordinates of the active parameters, which are asked for parents first."""
        active: dict[str, Array] = {}
        chosen: dict[str, float] = {}
        for name in self._conditions.order:
            if self._conditions.is_active(name, chosen):
                active[name] = coordinates_of(name)
                chosen[name] = float(active[name][0])
        return active

    def _encode(self, name: str, values: Mapping[str, Any]) -> Array:
        with naming(name):
            if name not in values:
                raise ValueError("no value given")
            return self.parameters[name].encode(values[name])


def _first_difference(theirs: Mapping[str, Any], ours: Mapping[str, Any], prefix: str = "") -> str | None:
    for key in {**theirs, **ours}:
        given, own = (repr(each[key]) if key in each else "left out" for each in (theirs, ours))
        if isinstance(theirs.get(key), Mapping) and isinstance(ours.get(key), Mapping):
            if difference := _first_difference(theirs[key], ours[key], f"{prefix}{key}."):
                return difference
        elif key not in theirs or key not in ours or not same(theirs[key], ours[key]):
            return f"{prefix}{key}: was {given}, and would be {own}"
    return None


def _middle(parameter: Parameter) -> Array:
    return parameter.project(np.full(parameter.dimensions, 0.5))


def space_from_spec(spec: Mapping[str, Any]) -> Space:
    """As config files write it: `{loguniform: [1e-5, 1e-2]}`."""
    return Space(entries_from_spec(spec))


def ecmaf_spec(modalities: Sequence[str]) -> dict[str, Any]:
    """The ECMAF paper's particle (Eq. 19)."""
    return {
        "weights": {"simplex": list(modalities)},
        "learning_rate": {"loguniform": [1e-5, 1e-2]},
        "dropout": {"uniform": [0.0, 0.6]},
    }
