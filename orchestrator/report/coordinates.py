"""A parameter, or one weight of a simplex, as an axis of a chart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.report.blocks import shown
from flocktune.orchestrator.report.drawing import label
from flocktune.search_spaces import Choice, Integer, LogUniform, Simplex, Space, Uniform
from flocktune.search_spaces.parameters import Array, Parameter

_MOST_NAMED_OPTIONS = 6
_CHARACTERS_ACROSS = 36  # of a slice's panel


@dataclass(frozen=True)
class Coordinate:
    """Values are drawn at their place from 0 to 1, so that no range is too wide or too narrow for matplotlib."""

    key: str
    parameter: Parameter
    weight: str | None = None

    @property
    def name(self) -> str:
        return self.key if self.weight is None else f"{self.key}.{self.weight}"

    def places(self, evaluations: Sequence[Evaluation]) -> Array:
        values = [each.params[self.key] for each in evaluations]
        if self.weight is not None:
            return np.array([value[self.weight] for value in values], dtype=float)
        return np.array([self.parameter.encode(value)[0] for value in values])

    def mark(self, axis: Axis) -> None:
        ticks = self._ticks()
        axis.set_ticks([place for place, _ in ticks], [text for _, text in ticks])
        unnamed = isinstance(self.parameter, Choice) and self.parameter.count > _MOST_NAMED_OPTIONS
        axis.set_label_text(label(self.name, 32) + (" (option number)" if unnamed else ""))
        (axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim)(-0.04, 1.04)

    def _ticks(self) -> list[tuple[float, str]]:
        parameter = self.parameter
        match parameter:
            case Choice(options=options, count=count) if count <= _MOST_NAMED_OPTIONS:
                texts = [label(shown(option), _CHARACTERS_ACROSS // count) for option in options]
                return [((index + 0.5) / count, text) for index, text in enumerate(texts)]
            case Choice(count=count):
                return [((number - 0.5) / count, f"{number:g}") for number in _round_values(1, count, whole=True)]
            case LogUniform(low=low, high=high):
                values = [10.0**power for power in _round_values(np.log10(low), np.log10(high), whole=True)]
                values = [value for value in values if low <= value <= high]
                values = values if len(values) > 1 else _round_values(low, high)
            case Uniform(low=low, high=high) | Integer(low=low, high=high):
                values = _round_values(low, high, whole=isinstance(parameter, Integer))
            case _:
                return [(place, f"{place:g}") for place in (0, 0.5, 1)]
        return [(parameter.encode(value)[0], f"{value:g}") for value in values]


def coordinates_of(space: Space, names: Iterable[str]) -> list[Coordinate]:
    """Those that can vary."""
    found = []
    for name in names:
        if (parameter := space.parameters[name]).count != 1:
            weights = parameter.names if isinstance(parameter, Simplex) else [None]
            found += [Coordinate(name, parameter, weight) for weight in weights]
    return found


def _round_values(low: float, high: float, whole: bool = False) -> list[float]:
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    rounded = [float(f"{tick:.15g}") for tick in ticks]
    return [tick for tick in rounded if low <= tick <= high and not (whole and tick % 1)]
