"""The objectives against each other and against the constraints, with the front."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.goal_texts import amount, front_table
from flocktune.orchestrator.analysis.scores import clipped
from flocktune.orchestrator.analysis.summary import best_of
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.report.axes import thinned
from flocktune.orchestrator.report.blocks import Block, Chart, Section
from flocktune.orchestrator.report.drawing import BLUE, GREY, INK, SKY, STAR, WIDE, as_svg, label, panels
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces.parameters import Array

_MOST_ROWS, _MOST_PARAMETERS, _COLUMNS = 30, 6, 3
_LOG_RATIO = 30  # of the largest value to the smallest, from which an axis is logarithmic
_FENCE = 3  # interquartile ranges, beyond which a point would flatten the chart
_DOT: dict[str, Any] = {"linestyle": "", "marker": "o", "markeredgewidth": 0}
_INFEASIBLE = {**_DOT, "color": GREY, "markersize": 4, "alpha": 0.55}
_FEASIBLE = {**_DOT, "color": SKY, "markersize": 4.5, "alpha": 0.8}
_FRONT = {**_DOT, "color": BLUE, "markersize": 6.5, "zorder": 3}
_DEFAULTS = {"linestyle": "", "marker": "D", "color": INK, "markerfacecolor": "none", "markersize": 8, "zorder": 3}
_BOUND: dict[str, Any] = {"color": INK, "linewidth": 0.9, "linestyle": "--"}


def front_section(state: SearchState) -> Section:
    standing, best = Standing(state), best_of(state)["evaluation"]
    title = "The front" if standing.has_front else "The constraints"
    if len(state.goals.names) == 1 or not standing.whole:
        return Section(title, [])
    blocks: list[Block] = [_Figure(standing, best).chart()]
    if standing.front and (goals := standing.summary(best)):
        members, winner = list(map(standing.member, standing.front)), best if state.finished else None
        blocks.append(front_table(members, goals, winner, _MOST_ROWS, _MOST_PARAMETERS))
    return Section(title, blocks)


class _Figure:
    """A panel for each pair of objectives, and one for the score against each further constrained metric."""

    def __init__(self, standing: Standing, best: int | None) -> None:
        state, self._standing, self._goals = standing.state, standing, standing.goals
        on_front, defaults = {each.number for each in standing.front}, state.defaults and state.defaults["evaluation"]
        others = [each for each in standing.feasible if each.number not in on_front]
        starred = [each for each in standing.feasible if each.number == best]
        star = "winner" if state.finished else "best so far"
        if miss := standing.nearest_miss:
            starred, star = [miss], "nearest miss"
        untuned = [each for each in standing.whole if each.number == defaults]
        self._layers: dict[str, tuple[list[Evaluation], dict[str, Any]]] = {
            "breaks a constraint": (thinned(standing.misses), _INFEASIBLE),
            "dominated" if standing.has_front else "keeps the constraints": (thinned(others), _FEASIBLE),
            "front": (thinned(standing.front), _FRONT),
            "defaults": (untuned, _DEFAULTS),
            star: (starred, STAR | {"markerfacecolor": "none", "mec": INK} if miss else STAR),
        }
        self._drawn = [each for evaluations, _ in self._layers.values() for each in evaluations]
        self._always_shown = [*thinned(standing.front), *starred]
        self._means = {each.number: standing.deciding_means(each) for each in self._drawn}
        self._hidden: set[int] = set()

    def chart(self) -> Chart:
        goals = self._goals
        pairs = [*combinations(goals.objectives, 2), *((goals.first, x) for x in goals.names[len(goals.objectives) :])]
        columns = 2 if len(pairs) == 4 else min(len(pairs), _COLUMNS)
        grid = panels(WIDE, 3.9 if len(pairs) == 1 else 3.1, len(pairs), columns, left=0.85, top=0.35, share_y=False)
        for axes, (y, x) in zip(grid, pairs, strict=True):
            self._draw(axes, x, y)
        legend = {str(each.get_label()): each for axes in grid for each in axes.get_legend_handles_labels()[0]}
        grid[0].legend(legend.values(), legend, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(legend))
        name = "The objectives against each other" if self._standing.has_front else "The score against each constraint"
        return Chart(name, as_svg(grid[0]), self._caption())

    def _draw(self, axes: Axes, x: str, y: str) -> None:
        for name, (evaluations, style) in self._layers.items():
            if evaluations:
                axes.plot(self._values(evaluations, x), self._values(evaluations, y), label=name, **style)
        # With a third objective, a front's shadow on two of them is no staircase.
        if list(self._goals.objectives) == [y, x] and (front := self._layers["front"][0]):
            axes.step(self._values(front, x), self._values(front, y), where="pre", color=BLUE, linewidth=1)
        for name, axis, line in ((x, axes.xaxis, axes.axvline), (y, axes.yaxis, axes.axhline)):
            for bound in self._bounds(name):
                line(bound, label="bound", **_BOUND)
            self._scale(axes, axis, name)

    def _scale(self, axes: Axes, axis: Axis, name: str) -> None:
        values = self._values(self._drawn, name)
        is_log = bool(values.min() > 0 and np.quantile(values, 0.9) > _LOG_RATIO * values.min())
        to_place: Callable[[Any], Array] = np.log10 if is_log else np.asarray
        places = to_place(values)
        first, third = np.quantile(places, [0.25, 0.75])
        reach = _FENCE * (third - first) or np.inf
        usual = places[(first - reach <= places) & (places <= third + reach)]
        shown = np.concatenate([usual, to_place(self._values(self._always_shown, name))])
        # A bound that is far from every evaluation would only take their room.
        span = np.ptp(shown) or abs(shown[0]) or 1
        bounds = to_place([each for each in self._bounds(name) if each > 0 or not is_log])
        is_near = (shown.min() - _FENCE * span <= bounds) & (bounds <= shown.max() + _FENCE * span)
        shown = np.concatenate([shown, bounds[is_near]])
        margin = max(0.06 * np.ptp(shown), 1e-9 * abs(shown[0])) if np.ptp(shown) else 0.06 * span
        low, high = shown.min() - margin, shown.max() + margin
        self._hidden |= {each.number for each, at in zip(self._drawn, places, strict=True) if not low <= at <= high}
        letter = "x" if axis is axes.xaxis else "y"
        if is_log:
            axes.set(**{f"{letter}scale": "log"})
            axis.set_major_locator(LogLocator(subs=(1, 3) if high - low < 2.5 else (1,), numticks=7))
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter(FuncFormatter(lambda value, _: amount(value)))
        axes.set(**{f"{letter}lim": (10**low, 10**high) if is_log else (low, high)})
        mode = self._goals.objectives.get(name)
        axis.set_label_text(label(name) + (f" ({mode})" if mode else ""))

    def _values(self, evaluations: list[Evaluation], name: str) -> Array:
        return clipped([self._means[each.number][name] for each in evaluations])

    def _bounds(self, name: str) -> Array:
        return clipped(list(self._goals.constraints.get(name, {}).values()))

    def _caption(self) -> str:
        standing, notes = self._standing, ["A dot is the mean of an evaluation that was trained in full on all folds."]
        if len(self._means) < len(standing.whole):
            notes.append(f"These are {len(self._means):,} of {len(standing.whole):,}.")
        if len(self._goals.objectives) > 2:
            notes.append("One of the front may look beaten in a panel, and lead in another.")
        if standing.state.refuted:
            notes.append("A finalist that broke a constraint only with fresh seeds has the means of those.")
        if self._hidden:
            notes.append(f"Beyond the edge: {len(self._hidden):,}.")
        return " ".join(notes)
