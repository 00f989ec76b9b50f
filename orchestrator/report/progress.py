"""The best score over the course of the search."""

import numpy as np

from flocktune.orchestrator.analysis.series import last_jobs
from flocktune.orchestrator.report.axes import DrawnScores, thinned
from flocktune.orchestrator.report.drawing import BLUE, INK, SKY, STAR, WIDE, Chart, Section, as_svg, panels

_TIME_UNITS = (("hours", 3600), ("minutes", 60))


def progress_section(scores: DrawnScores) -> Section:
    state = scores.state
    last_job, drawn = last_jobs(state), thinned(scores.evaluations)
    lines = {"best on all folds": (scores.improvements_among(scores.complete), BLUE, 2)}
    if len(scores.complete) < len(scores.evaluations):
        lines = {"best on any folds, luck included": (scores.improvements_among(scores.evaluations), SKY, 1), **lines}
    seconds = np.array(state.ended_after)
    unit, length = next((each for each in _TIME_UNITS if seconds[-1] > 5 * each[1]), ("seconds", 1))
    clocks = {"Folds trained": np.arange(1.0, len(seconds) + 1), f"Time spent searching ({unit})": seconds / length}
    grid = panels(WIDE, 3.1, 2, 2, top=0.35)
    for axes, (title, clock) in zip(grid, clocks.items(), strict=True):
        scores.scatter(axes, clock[[last_job[each.number] for each in drawn]], scores.of(drawn))
        for name, (by_job, colour, width) in lines.items():
            if jobs := thinned(list(by_job)):
                steps, heights = clock[[*jobs, -1]], [by_job[job] for job in (*jobs, jobs[-1])]
                axes.step(steps, heights, where="post", color=colour, linewidth=width, label=name)
        for each in scores.untuned:
            axes.axhline(each.score, color=INK, linewidth=0.9, linestyle="--", label="defaults")
        axes.plot(clock[[last_job[scores.best.number]]], scores.of([scores.best]), label=scores.best_name, **STAR)
        axes.set(xlabel=title, xlim=(0, 1.02 * clock[-1] or 1))
    grid[0].set_ylabel(scores.name)
    grid[0].locator_params(axis="x", integer=True)
    grid[0].legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=4)
    caption = f"{'Higher' if scores.sign > 0 else 'Lower'} is better. {scores.caption()}"
    if scores.confirmed:
        caption += " The line holds the search's luck, so fresh seeds chose the winner."
    return Section("How the score improved", [Chart("Best score against folds and time", as_svg(grid[0]), caption)])
