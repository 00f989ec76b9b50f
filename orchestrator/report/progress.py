"""The course of the search: its best score over time, its leaders fold by fold, and the folds that racing saved."""

from statistics import mean

import numpy as np

from flocktune.orchestrator.analysis.scores import FoldScores, clipped
from flocktune.orchestrator.analysis.series import last_jobs
from flocktune.orchestrator.analysis.tables import Table, counted, shown
from flocktune.orchestrator.core.records import ModelKey
from flocktune.orchestrator.report.axes import DrawnScores, thinned
from flocktune.orchestrator.report.blocks import Block, Chart, Row, Section
from flocktune.orchestrator.report.drawing import BLUE, GREY, HALF, INK, ORANGE, SKY, STAR, WIDE, as_svg, panels

_TIME_UNITS = (("hours", 3600), ("minutes", 60))
_MOST_COLUMNS = 10


def progress_section(scores: DrawnScores) -> Section:
    state = scores.state
    last_job, drawn = last_jobs(state), thinned(scores.evaluations)
    is_constrained, unstopped = bool(state.goals.constraints), [each for each in scores.evaluations if not each.stopped]
    line = "best that keeps the constraints" if is_constrained else "best on all folds"
    lines = {line: (scores.improvements_among(scores.feasible), BLUE, 2)}
    if len(scores.complete) < len(unstopped) and not is_constrained:
        lines = {"best on any folds, luck included": (scores.improvements_among(unstopped), SKY, 1), **lines}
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


def folds_section(scores: DrawnScores) -> Section:
    if scores.state.folds == 1:
        return Section("Folds", ["The search has one fold, so there are no fold scores to compare and none to race."])
    leaders = scores.leaders()
    return Section("Folds", [Row([_chart(scores, leaders), _racing(scores)]), _table(scores, leaders)])


def _roles(scores: DrawnScores, candidate: ModelKey) -> str:
    return ", ".join(
        [scores.best_name] * (candidate == scores.best.number) + ["defaults"] * scores.is_defaults(candidate)
    )


def _chart(scores: DrawnScores, by_candidate: FoldScores) -> Chart:
    [axes] = panels(HALF, 3.0, top=0.35)
    legend = {}
    for candidate, by_fold in by_candidate.items():
        roles, folds = _roles(scores, candidate), sorted(by_fold)
        colour = ORANGE if candidate == scores.best.number else INK if roles else GREY
        [legend[roles or "others"]] = axes.plot(
            folds,
            clipped([by_fold[fold] for fold in folds]),
            "o--" if colour == INK else "o-",
            color=colour,
            linewidth=1.2,
            markersize=4,
            zorder=3 if roles else 2,
        )
    axes.locator_params(axis="x", integer=True, nbins=_MOST_COLUMNS)
    axes.set(xlabel="Fold", ylabel=scores.name, xlim=(-0.3, scores.state.folds - 0.7))
    axes.legend(legend.values(), legend, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
    fresh = "The finalists, trained again with fresh seeds."
    return Chart("Fold scores", as_svg(axes), fresh if scores.confirmed else "The leading evaluations of the search.")


def _table(scores: DrawnScores, by_candidate: FoldScores) -> Table:
    count = scores.state.folds
    folds, cells = range(count if count <= _MOST_COLUMNS else 0), []
    for candidate, by_fold in by_candidate.items():
        roles = _roles(scores, candidate)
        name = "Defaults" if candidate is None else f"Evaluation {candidate}{f' ({roles})' if roles else ''}"
        figures = [by_fold.get(fold) for fold in folds] + [mean(by_fold.values()) if len(by_fold) == count else None]
        cells.append([name, *("–" if each is None else shown(each) for each in figures)])
    return Table("", ["", *(f"Fold {fold}" for fold in folds), "Mean"], cells)


def _racing(scores: DrawnScores) -> Block:
    if scores.state.config["search"]["strategy"] != "guided":
        return "No folds were saved by racing: that takes the guided strategy and more than one fold."
    lengths, possible, saved = scores.racing()
    if not lengths:
        return "No evaluation has been raced yet."
    [axes] = panels(HALF, 3.0)
    bars = axes.bar(list(lengths), list(lengths.values()), 0.7, color=BLUE)
    if scores.state.folds <= _MOST_COLUMNS:
        axes.bar_label(bars, padding=2)
    axes.locator_params(integer=True)
    axes.locator_params(axis="x", nbins=_MOST_COLUMNS)
    axes.set(xlabel="Folds trained", ylabel="Evaluations", xlim=(0.4, scores.state.folds + 0.6))
    caption = (
        f"An evaluation gets another fold only while it may still be the best. In all, {possible:,} were possible."
    )
    caption += " Those that were stopped early aren't counted." * any(each.stopped for each in scores.evaluations)
    return Chart(f"Racing saved {counted(saved, 'fold')} ({saved / possible:.0%})", as_svg(axes), caption)
