"""The search in its space: which parameters matter, how the score goes with each, and how the swarm moved."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.report.axes import MOST_POINTS, Coordinate, DrawnScores, coordinates_of, thinned
from flocktune.orchestrator.report.blocks import Block, Chart, Section
from flocktune.orchestrator.report.drawing import BLUE, GREY, INK, STAR, WIDE, as_svg, label, named_rows, panels
from flocktune.search_spaces import Simplex
from flocktune.search_spaces.parameters import Array

_MOST_BARS, _MOST_SLICES, _COLUMNS = 12, 9, 3
_MOST_SIMPLICES, _MOST_TRIANGLES = 2, 4
_CORNERS = np.array([[0.5, np.sqrt(3) / 2], [0, 0], [1, 0]])  # top, left, right
_PITCH = 1.22  # from one triangle to the next


def parameters_section(scores: DrawnScores) -> Section:
    return Section("What the parameters do", [*_importance(scores), *_slices(scores)])


def _importance(scores: DrawnScores) -> list[Block]:
    if len(scores.space.parameters) == 1:
        return []
    if len(scores.evaluations) < scores.needed:
        return [f"Parameter importance is left out: it takes at least {scores.needed} evaluations with a score."]
    if scores.importances is None:
        return ["Parameter importance is left out: the scores differ by little more than their noise."]
    names = list(scores.importances)[:_MOST_BARS]
    shares = [100 * scores.importances[name] for name in names]
    axes = named_rows(names, WIDE)
    axes.bar_label(axes.barh(range(len(names)), shares, 0.6, color=BLUE), fmt="%.0f%%", padding=4)
    axes.set(xlim=(0, 105), xlabel="Share of the effect on the score (%)")
    caption = (
        "Total effects over the whole space, estimated from a Gaussian process fitted to the scores. "
        "A wider range makes a parameter count for more."
    )
    return [Chart("Parameter importance", as_svg(axes), caption + _among(len(names), len(scores.importances)))]


def _slices(scores: DrawnScores) -> list[Block]:
    if not (coordinates := coordinates_of(scores)):
        return []
    drawn, evaluations = coordinates[:_MOST_SLICES], thinned(scores.evaluations)
    grid, values = panels(WIDE, 2.4, len(drawn), min(len(drawn), _COLUMNS)), scores.of(evaluations)
    spread = np.random.default_rng(0).uniform(-0.25, 0.25, len(evaluations))  # or equal values would hide each other
    for axes, coordinate in zip(grid, drawn, strict=True):
        count = coordinate.parameter.count
        scores.scatter(axes, coordinate.places(evaluations) + (spread / count if count else 0), values, BLUE)
        axes.plot(coordinate.places([scores.best]), scores.of([scores.best]), **STAR)
        coordinate.mark(axes.xaxis)
    for axes in grid[::_COLUMNS]:
        axes.set_ylabel(scores.name)
    caption = f"{scores.caption()} The star is the {scores.best_name}. The other parameters vary too."
    return [Chart("Slices", as_svg(grid[0]), caption + _among(len(drawn), len(coordinates)))]


def _among(drawn: int, count: int) -> str:
    return f" These are the first {drawn} of {count}." if drawn < count else ""


def swarm_section(scores: DrawnScores) -> Section:
    """On the simplices of three or more weights, or without any, along one parameter."""
    coordinates = coordinates_of(scores)
    simplices = list(dict.fromkeys(each.key for each in coordinates if each.parameter.dimensions > 2))
    blocks: list[Block] = [_ternary(scores, name) for name in simplices[:_MOST_SIMPLICES]]
    if others := simplices[_MOST_SIMPLICES:]:
        blocks.append(f"Not drawn: {', '.join(others)}.")
    if coordinates and not simplices:
        blocks.append(_along(scores, next((each for each in coordinates if each.weight), coordinates[0])))
    return Section("How the swarm moved", blocks)


def ternary_places(weights: Array) -> Array:
    """[points, 3] to [points, 2]."""
    return np.array(weights @ _CORNERS)


def _ternary(scores: DrawnScores, key: str) -> Chart:
    simplex = scores.space.parameters[key]
    assert isinstance(simplex, Simplex)
    names, whole = list(simplex.names), simplex.dimensions == 3
    if not whole and (weights := scores.space.values_in(scores.best.params).get(key)):
        names.sort(key=lambda name: -weights[name])

    def places(evaluations: Sequence[Evaluation]) -> Array:
        two = np.column_stack([Coordinate(scores.space, key, name).places(evaluations) for name in names[:2]])
        return ternary_places(np.column_stack([two, 1 - two.sum(axis=1)]))

    figure = Figure((WIDE, 2.6))
    axes = figure.add_axes((0, 0, 0.92, 1), xlim=(-0.12, _MOST_TRIANGLES * _PITCH - 0.1), ylim=(-0.2, 1.13))
    axes.set_axis_off()
    axes.set_aspect("equal")
    swarms = _some_iterations(scores.evaluations)
    colours = _colour_bar(scores, figure.add_axes((0.925 * len(swarms) / _MOST_TRIANGLES, 0.16, 0.012, 0.62)))
    earlier = {(each.particle, each.iteration + 1): each for each in scores.state.history.evaluations}
    for index, (iteration, swarm) in enumerate(swarms.items()):
        origin = np.array([index * _PITCH, 0])
        _triangle(axes, origin, [*names[:2], names[2] if whole else "the rest"], f"Iteration {iteration}")
        here = origin + places(swarm)
        before = origin + places([earlier.get((each.particle, iteration), each) for each in swarm])
        axes.plot(*_segments(before, here), color=GREY, linewidth=0.6, alpha=0.7)
        _dots(axes, here, colours.to_rgba(scores.of(swarm)))
        axes.plot(*(origin + places([scores.best])).T, **STAR)
    caption = (
        "A dot is a particle, coloured by its score, and its tail is the move that brought it there. At a corner one "
        f"weight is 1. The star is the {scores.best_name}."
    )
    if not whole:
        caption += f" Its two largest weights have a corner each, and the other {len(names) - 2} share the third."
    return Chart(f"On the simplex of {key}", as_svg(axes), caption)


def _some_iterations(evaluations: list[Evaluation]) -> dict[int, list[Evaluation]]:
    swarms = defaultdict(list)
    for each in evaluations:
        swarms[each.iteration].append(each)
    # Particles move at their own pace, so the last iterations hold only the few fastest.
    least = max(map(len, swarms.values())) / 3
    full = sorted(iteration for iteration, swarm in swarms.items() if len(swarm) >= least)
    return {iteration: thinned(swarms[iteration], MOST_POINTS // 2) for iteration in thinned(full, _MOST_TRIANGLES)}


def _triangle(axes: Axes, origin: Array, names: list[str], title: str) -> None:
    levels = [np.roll([[w, 1 - w, 0], [w, 0, 1 - w]], turn, axis=1) for w in (0.25, 0.5, 0.75) for turn in range(3)]
    starts, ends = (origin + ternary_places(np.array(levels)[:, end]) for end in (0, 1))
    axes.plot(*_segments(starts, ends), color="#e9edf1", linewidth=0.7)
    axes.plot(*(origin + _CORNERS[[0, 1, 2, 0]]).T, color=GREY, linewidth=1)
    x = origin[0]
    axes.text(x + 0.5, 1.05, title, ha="center", fontweight="bold")
    for name, place, side in zip(
        names, ((0.5, 0.92), (-0.04, -0.11), (1.04, -0.11)), ("center", "left", "right"), strict=True
    ):
        axes.text(x + place[0], place[1], label(name, 14), ha=side, fontsize=9)


def _dots(axes: Axes, places: Array, colours: Array) -> None:
    axes.scatter(places[:, 0], places[:, 1], 22, colours, edgecolors="white", linewidths=0.4, zorder=3)


def _segments(starts: Array, ends: Array) -> Array:
    """The x and y of one broken line, which is a single element of the page."""
    return np.stack([starts, ends, np.full_like(starts, np.nan)], axis=1).reshape(-1, 2).T


def _colour_bar(scores: DrawnScores, axes: Axes) -> ScalarMappable:
    """The better the score, the darker."""
    low, high = sorted((scores.worst_shown, scores.best_shown))
    colours = ScalarMappable(Normalize(low, high), "viridis_r" if scores.sign > 0 else "viridis")
    bar = axes.figure.colorbar(colours, axes, ticks=[low, high], format="%.3g")
    bar.ax.set_title(label(scores.name, 10), fontsize=9, color=INK, loc="left", pad=10)
    return colours


def _along(scores: DrawnScores, coordinate: Coordinate) -> Chart:
    [axes] = panels(WIDE, 2.8, left=0.95)
    box = axes.get_position()
    axes.set_position((box.x0, box.y0, 0.9 - box.x0, box.height))
    colours = _colour_bar(scores, axes.figure.add_axes((0.925, box.y0, 0.012, 0.62)))
    moved = any(each.iteration for each in scores.evaluations)

    def places(evaluations: Sequence[Evaluation]) -> Array:
        steps = [each.iteration if moved else each.number for each in evaluations]
        return np.column_stack([steps, coordinate.places(evaluations)])

    drawn = thinned(scores.evaluations)
    _dots(axes, places(drawn), colours.to_rgba(scores.of(drawn)))
    axes.plot(*places([scores.best]).T, **STAR)
    axes.locator_params(axis="x", integer=True, nbins=8)
    axes.set_xlabel("Iteration" if moved else "Evaluation")
    coordinate.mark(axes.yaxis)
    caption = f"A dot is an evaluation, coloured by its score. The star is the {scores.best_name}."
    return Chart(f"Along {coordinate.name}", as_svg(axes), caption)
