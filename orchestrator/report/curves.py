"""The learning curves that the user's own code reported."""

import numpy as np
from matplotlib.axes import Axes

from flocktune.orchestrator.analysis.scores import clipped
from flocktune.orchestrator.analysis.series import sign_of
from flocktune.orchestrator.analysis.summary import best_of
from flocktune.orchestrator.analysis.tables import counted
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.report.axes import thinned
from flocktune.orchestrator.report.blocks import Chart, Section
from flocktune.orchestrator.report.drawing import BLUE, GREY, INK, ORANGE, SKY, WIDE, as_svg, label, panels
from flocktune.orchestrator.storage.state import SearchState

_MOST_CURVES, _MOST_STEPS = 150, 100
_TITLE = "Learning curves"
_STYLES = {  # colour, width and layer
    "stopped early": (GREY, 0.7, 1),
    "failed": (GREY, 0.7, 1),
    "finished": (SKY, 0.8, 2),
    "not finished": (BLUE, 1.2, 3),
    "defaults": (INK, 1.4, 4),
    "best so far": (ORANGE, 2.0, 5),
    "winner": (ORANGE, 2.0, 5),
}


def curves_section(state: SearchState) -> Section:
    best = best_of(state)["evaluation"]
    curves = [
        (_role(state, each, fold, best), points)
        for each in state.history.evaluations
        for fold, steps in each.curves.items()
        if (points := [(step, record["score"]) for step, record in steps.items() if "score" in record])
    ]
    if not curves:
        return Section(_TITLE, [])
    named = [each for each in curves if _STYLES[each[0]][2] > 3]
    drawn = [*thinned([each for each in curves if _STYLES[each[0]][2] <= 3], _MOST_CURVES), *named[:_MOST_CURVES]]
    [axes], legend = panels(WIDE, 3.4, top=0.35), {}
    for role, points in drawn:
        steps, scores = zip(*thinned(points, _MOST_STEPS), strict=True)
        colour, width, layer = _STYLES[role]
        style = {"defaults": "--", "failed": ":"}.get(role, "-")
        ending = {"marker": "o", "markevery": [-1], "markersize": 2 + width}
        [legend[role]] = axes.plot(steps, clipped(scores), style, color=colour, lw=width, zorder=layer, **ending)  # type: ignore[arg-type]
    _fit_scores(axes, state, [[score for _, score in points] for _, points in drawn])
    axes.locator_params(axis="x", integer=True, nbins=10)
    axes.set(xlabel="Step", ylabel=label(state.objective["metric"]))
    roles = [each for each in reversed(_STYLES) if each in legend]
    axes.legend([legend[each] for each in roles], roles, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=6)
    caption = "A line is one job of the search."
    if len(drawn) < len(curves):
        caption = f"The lines are {len(drawn)} of the search's {len(curves):,} jobs."
    if stopped := sum(each.stopped for each in state.history.evaluations):
        caption += f" {counted(stopped, 'evaluation')} stopped early, and can't win."
    return Section(_TITLE, [Chart("The score by step", as_svg(axes), caption)])


def _role(state: SearchState, evaluation: Evaluation, fold: int, best: int | None) -> str:
    if evaluation.number == best:
        return "winner" if state.finished else "best so far"
    if state.defaults and evaluation.number == state.defaults["evaluation"]:
        return "defaults"
    if fold in evaluation.pending:
        return "not finished"
    return (
        "failed" if fold in evaluation.errors else "stopped early" if fold in evaluation.stopped_folds else "finished"
    )


def _fit_scores(axes: Axes, state: SearchState, curves: list[list[float]]) -> None:
    """A training that diverges would flatten all the others."""
    sign = sign_of(state)
    values = [sign * clipped(each) for each in curves]
    top, worst = max(each.max() for each in values), np.array([each.min() for each in values])
    bottom = max(worst.min(), top - 3 * (top - np.median(worst)))
    if bottom < top:
        margin = 0.05 * (top - bottom)
        axes.set_ylim(*sorted((sign * (bottom - margin), sign * (top + margin))))
