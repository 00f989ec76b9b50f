"""A space of named parameters, and positions in it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from flocktune.search_spaces.entries import entry_from_spec, read_entry
from flocktune.search_spaces.parameters import Array, Choice, Parameter, Simplex

Params = dict[str, Any]

MAX_DIMENSIONS = 100


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put a parameter's name in front of any complaint about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def detached(value: Any) -> Any:
    """A copy of nested dicts and lists. Other objects are shared, since not everything can be copied."""
    if type(value) is dict:
        return {key: detached(item) for key, item in value.items()}
    return [detached(item) for item in value] if type(value) is list else value


class Space:
    """Parameters by name, as objects or as a config file writes them. A plain value fixes its parameter.

    A position is a point of the unit box in which each simplex's coordinates sum to 1.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        if not isinstance(entries, Mapping):
            raise ValueError(f"a space is a dict of parameters by name, got {type(entries).__name__}")
        self.entries: dict[str, Any] = {}
        for name, entry in entries.items():
            with naming(name):
                self.entries[name] = read_entry(entry)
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
        counts = [each.count or 0 for each in by_coordinate]
        self.counts = np.array(counts)  # the values along each coordinate, 0 where it is continuous
        self._binned = (self.counts > 0) & (self.ranges | self.unordered)
        self.size = math.prod(counts) or None  # the number of distinct points, if that is finite

    def __repr__(self) -> str:
        return f"Space({self.entries!r})"

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Uniform positions, one to a row."""
        return np.hstack([parameter.sample(rng, count) for parameter in self.parameters.values()])

    def project(self, positions: Array) -> Array:
        """The nearest positions inside the space, along the last axis."""
        blocks = [parameter.project(positions[..., self.slices[name]]) for name, parameter in self.parameters.items()]
        return np.concatenate(blocks, axis=-1)

    def snap(self, positions: Array) -> Array:
        """Integers and choices moved to the middle of their bins, so that equal parameters have equal positions."""
        bins = np.maximum(self.counts, 1)
        middles = (np.minimum(np.floor(positions * bins), bins - 1) + 0.5) / bins
        return np.where(self._binned, middles, positions + 0.0)  # adding zero turns -0.0 into 0.0

    def decode(self, position: Array) -> Params:
        return {
            name: entry.decode(position[self.slices[name]]) if name in self.parameters else detached(entry)
            for name, entry in self.entries.items()
        }

    def contains(self, params: Mapping[str, Any]) -> bool:
        try:
            self.encode(params)
        except ValueError:
            return False
        return True

    def encode(self, params: Mapping[str, Any]) -> Array:
        blocks = []
        for name, parameter in self.parameters.items():
            with naming(name):
                if name not in params:
                    raise ValueError("no value given")
                blocks.append(parameter.encode(params[name]))
        return np.concatenate(blocks)


def space_from_spec(spec: Mapping[str, Any]) -> Space:
    """As config files write it: `{loguniform: [1e-5, 1e-2]}`."""
    entries = {}
    for name, entry in spec.items():
        with naming(name):
            entries[name] = entry_from_spec(entry)
    return Space(entries)


def ecmaf_spec(modalities: Sequence[str]) -> dict[str, Any]:
    """The ECMAF paper's particle (Eq. 19)."""
    return {
        "weights": {"simplex": list(modalities)},
        "learning_rate": {"loguniform": [1e-5, 1e-2]},
        "dropout": {"uniform": [0.0, 0.6]},
    }
