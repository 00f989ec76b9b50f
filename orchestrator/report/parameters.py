"""Which parameters matter, and how the score goes with each."""

import numpy as np

from flocktune.orchestrator.report.axes import DrawnScores, coordinates_of, thinned
from flocktune.orchestrator.report.drawing import BLUE, STAR, WIDE, Block, Chart, Section, as_svg, named_rows, panels

_MOST_BARS, _MOST_SLICES, _COLUMNS = 12, 9, 3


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
