"""The kinds of parameter. Each maps its values to and from coordinates in [0, 1]."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

MAX_OPTIONS = 256
MAX_INTEGERS = 2**48  # a coordinate, being a float, tells no more apart
MAX_ON_A_LOG_SCALE = 2**40  # likewise


@dataclass(frozen=True)
class Parameter(ABC):
    # By the name of another parameter, the values with which this one exists. All must hold.
    when: Mapping[str, Any] | None = field(default=None, kw_only=True, repr=False)

    @property
    def dimensions(self) -> int:
        return 1

    @property
    def count(self) -> int | None:
        """How many values the parameter takes; None if it is continuous."""
        return None

    @abstractmethod
    def decode(self, coordinates: Array) -> Any:
        """The value at these coordinates."""

    @abstractmethod
    def encode(self, value: Any) -> Array:
        """The coordinates of a value; ValueError if the parameter can't take it."""

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        return rng.random((count, self.dimensions))

    def project(self, coordinates: Array) -> Array:
        """The nearest allowed coordinates, along the last axis."""
        return np.clip(coordinates, 0.0, 1.0)

    def coordinate_of(self, index: int, count: int) -> float:
        """Of the value with this index, among `count` that are spread over its range."""
        return (index + 0.5) / count


def _is_number(value: Any) -> bool:
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:  # a whole number beyond any float
        return False


def _bin(coordinates: Array, count: int) -> int:
    return min(int(coordinates[0] * count), count - 1)


@dataclass(frozen=True)
class _Range(Parameter):
    low: float
    high: float

    def __post_init__(self) -> None:
        if not (_is_number(self.low) and _is_number(self.high)):
            raise ValueError(f"bounds must be finite numbers, got [{self.low!r}, {self.high!r}]")
        if self.low >= self.high:
            raise ValueError(
                f"the range [{self.low}, {self.high}] is empty: the first bound must be below the second "
                "(a plain value fixes a parameter)"
            )
        if not _is_number(self.high - self.low):
            raise ValueError(f"the range [{self.low}, {self.high}] is wider than a float can hold")

    def _require_inside(self, value: Any) -> None:
        if not (_is_number(value) and self.low <= value <= self.high):
            raise ValueError(f"{value!r} is outside [{self.low}, {self.high}]")

    def _require_whole_steps(self, step: float) -> None:
        if not (_is_number(step) and step > 0):
            raise ValueError(f"step must be a number above 0, got {step!r}")
        if (count := (self.high - self.low) / step + 1) > MAX_INTEGERS:
            raise ValueError(f"[{self.low}, {self.high}] holds {count:.0f} numbers; the limit is {MAX_INTEGERS}")
        if not self._steps_to(self.high, step):
            raise ValueError(f"a step of {step} is wider than [{self.low}, {self.high}]")

    def _steps_to(self, value: float, step: float) -> int:
        steps = (value - self.low) / step
        # A float may have been computed, as 3 * 0.05, and so be off in its last digits.
        slack = 0 if isinstance(self, Integer) else 1e-9 + 4 * math.ulp(max(abs(value), abs(self.low))) / step
        if abs(steps - round(steps)) > slack:
            raise ValueError(f"{value!r} is not {self.low} plus a multiple of the step, {step}")
        return round(steps)

    def _clamp(self, value: float) -> float:
        # Rounding can carry a value just past its bound.
        return float(min(max(value, self.low), self.high))


@dataclass(frozen=True)
class Uniform(_Range):
    """A float between two bounds, both included. With a `step`, only `low` plus its multiples."""

    step: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None:
            self._require_whole_steps(self.step)

    @property
    def count(self) -> int | None:
        return None if self.step is None else round((self.high - self.low) / self.step) + 1

    def decode(self, coordinates: Array) -> float:
        if self.count is None:
            return self._clamp(self.low + coordinates[0] * (self.high - self.low))
        # In decimals, where three steps of 0.05 are 0.15.
        return self._clamp(float(Decimal(str(self.low)) + _bin(coordinates, self.count) * Decimal(str(self.step))))

    def encode(self, value: Any) -> Array:
        if self.step is None or self.count is None:
            self._require_inside(value)
            return np.array([(value - self.low) / (self.high - self.low)])
        if not (_is_number(value) and self.low - self.step / 2 < value < self.high + self.step / 2):
            self._require_inside(value)  # a computed one may lie just past a bound
        return np.array([self.coordinate_of(self._steps_to(value, self.step), self.count)])


@dataclass(frozen=True)
class LogUniform(_Range):
    """A positive float, searched on a log scale."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise ValueError(f"a log scale needs bounds above 0, got [{self.low}, {self.high}]")

    def decode(self, coordinates: Array) -> float:
        return self._clamp(self.low ** (1 - coordinates[0]) * self.high ** coordinates[0])

    def encode(self, value: Any) -> Array:
        self._require_inside(value)
        return np.array([np.interp(math.log(value), [math.log(self.low), math.log(self.high)], [0, 1])])


@dataclass(frozen=True)
class Integer(_Range):
    """A whole number between two bounds, both included: `low` plus a multiple of `step`, or any on a `log` scale."""

    _: KW_ONLY
    step: int = 1
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low % 1 or self.high % 1:
            raise ValueError(f"bounds must be whole numbers, got [{self.low}, {self.high}]")
        self._require_whole_steps(self.step)
        if self.step % 1:
            raise ValueError(f"step must be a whole number, got {self.step}")
        if not isinstance(self.log, bool):
            raise ValueError(f"log must be true or false, got {self.log!r}")
        if self.log and self.step != 1:
            raise ValueError("a log scale takes no step; for powers of two, list them in a choice")
        if self.log and not (self.low >= 1 and self.high <= MAX_ON_A_LOG_SCALE):
            raise ValueError(f"a log scale needs bounds from 1 to {MAX_ON_A_LOG_SCALE}, got [{self.low}, {self.high}]")

    @property
    def count(self) -> int:
        return int(self.high - self.low) // int(self.step) + 1

    def decode(self, coordinates: Array) -> int:
        if self.log:
            return int(self._values_at(coordinates)[0])
        return int(self.low) + _bin(coordinates, self.count) * int(self.step)

    def encode(self, value: Any) -> Array:
        self._require_inside(value)
        if value % 1:
            raise ValueError(f"{value!r} is not a whole number")
        return np.array([self.coordinate_of(self._steps_to(value, self.step), self.count)])

    def coordinate_of(self, index: int, count: int) -> float:
        return float(self._places_of(np.array(self.low + index))) if self.log else super().coordinate_of(index, count)

    def snap_on_log_scale(self, coordinates: Array) -> Array:
        return self._places_of(self._values_at(coordinates))

    # On a log scale, each number has the stretch that rounds to it.

    def _values_at(self, coordinates: Array) -> Array:
        values = (self.low - 0.5) * ((self.high + 0.5) / (self.low - 0.5)) ** coordinates
        return np.asarray(np.rint(values).clip(self.low, self.high))

    def _places_of(self, values: Array) -> Array:
        return np.asarray(np.log(values / (self.low - 0.5)) / np.log((self.high + 0.5) / (self.low - 0.5)))


@dataclass(frozen=True)
class Choice(Parameter):
    """One of several options, in no order."""

    options: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", _distinct(self.options, "option"))

    @property
    def count(self) -> int:
        return len(self.options)

    def decode(self, coordinates: Array) -> Any:
        return self.options[_bin(coordinates, self.count)]

    def encode(self, value: Any) -> Array:
        for index, option in enumerate(self.options):
            if same(option, value):
                return np.array([(index + 0.5) / self.count])
        raise ValueError(f"{value!r} is not one of {list(self.options)}")


@dataclass(frozen=True)
class Simplex(Parameter):
    """Named weights that sum to 1, each at least its floor (one number for all, or a number by name).

    The coordinates are the shares of what the floors leave over, so they too sum to 1.
    """

    names: Sequence[str]
    floor: float | Mapping[str, float] = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _distinct(self.names, "name"))
        if not all(isinstance(name, str) for name in self.names):
            raise ValueError(f"the names of weights must be text, got {list(self.names)}")
        floors = self.floor if isinstance(self.floor, Mapping) else dict.fromkeys(self.names, self.floor)
        if unknown := [name for name in floors if name not in self.names]:
            raise ValueError(f"floor names {unknown}, which is not among {list(self.names)}")
        if not all(_is_number(floor) and floor >= 0 for floor in floors.values()) or sum(floors.values()) >= 1:
            raise ValueError(f"floors must be numbers from 0 up that sum to less than 1, got {self.floor!r}")

    @property
    def dimensions(self) -> int:
        return len(self.names)

    @property
    def count(self) -> int | None:
        return 1 if self.dimensions == 1 else None

    @property
    def floors(self) -> Array:
        if isinstance(self.floor, Mapping):
            return np.array([self.floor.get(name, 0.0) for name in self.names], dtype=float)
        return np.full(self.dimensions, float(self.floor))

    def decode(self, coordinates: Array) -> dict[str, float]:
        floors = self.floors
        return dict(zip(self.names, (floors + coordinates * (1 - floors.sum())).tolist(), strict=True))

    def encode(self, value: Any) -> Array:
        if not (isinstance(value, Mapping) and set(value) == set(self.names) and all(map(_is_number, value.values()))):
            raise ValueError(f"{value!r} must give a weight for each of {list(self.names)}")
        weights, floors = np.array([value[name] for name in self.names], dtype=float), self.floors
        if abs(weights.sum() - 1) > 1e-6 or (weights < floors - 1e-9).any():
            raise ValueError(f"{dict(value)} must sum to 1, with no weight below its floor ({self.floor})")
        return self.project((weights - floors) / (1 - floors.sum()))

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        return np.ones((count, 1)) if self.count else rng.dirichlet(np.ones(self.dimensions), count)

    def project(self, coordinates: Array) -> Array:
        """Euclidean projection, which lands on a face exactly; dividing by the sum would only approach one."""
        if self.count:
            return np.ones_like(coordinates)  # a lone weight, which rounding must not turn into several
        descending = -np.sort(-coordinates, axis=-1)
        shifts = (np.cumsum(descending, axis=-1) - 1) / np.arange(1, self.dimensions + 1)
        return super().project(coordinates - shifts.max(axis=-1, keepdims=True))


def same(first: Any, second: Any) -> bool:
    """Equality that tells True from 1, and takes arrays, whose == gives no single answer, by identity."""
    if isinstance(first, bool) != isinstance(second, bool):
        return False
    try:
        return first is second or bool(first == second)
    except ValueError, RuntimeError:
        return False


def _distinct(items: Sequence[Any], noun: str) -> tuple[Any, ...]:
    if isinstance(items, str) or not isinstance(items, Sequence) or not items:
        raise ValueError(f"needs a list of at least one {noun}, got {items!r}")
    if len(items) > MAX_OPTIONS:
        raise ValueError(f"{len(items)} {noun}s; the limit is {MAX_OPTIONS}")
    for index, item in enumerate(items):
        if any(same(item, earlier) for earlier in items[:index]):
            raise ValueError(f"the {noun} {item!r} is listed twice")
    return tuple(items)
