"""What the search spent, and what that bought: the best score over its course, racing and failures."""

from collections import Counter

import numpy as np

from flocktune.orchestrator.analysis.tables import Table
from flocktune.orchestrator.analysis.verdict import counted
from flocktune.orchestrator.core.failure_causes import commonest_causes
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.report.blocks import Block, Chart, Section
from flocktune.orchestrator.report.drawing import BLUE, HALF, INK, SKY, STAR, WIDE, as_svg, panels
from flocktune.orchestrator.report.scores import Scores, thinned
from flocktune.orchestrator.storage.state import SearchState

_MOST_CAUSES = 5
_MOST_LABELLED_BARS = 10
_TIME_UNITS = (("hours", 3600), ("minutes", 60))


def progress_section(scores: Scores) -> Section:
    state = scores.state
    last_job = {number: job for job, (number, _) in enumerate(state.history.ended)}

    def jobs(evaluations: list[Evaluation]) -> list[int]:
        return [last_job[each.number] for each in evaluations]

    def records_among(evaluations: list[Evaluation]) -> list[Evaluation]:
        ordered = sorted(evaluations, key=lambda each: last_job[each.number])
        best = np.maximum.accumulate(scores.sign * scores.of(ordered))
        return thinned([ordered[index] for index in np.unique(best, return_index=True)[1]])

    drawn, lines = thinned(scores.evaluations), {"best on all folds": (records_among(scores.complete), BLUE, 2)}
    if len(scores.complete) < len(scores.evaluations):
        lines = {"best on any folds, luck included": (records_among(scores.evaluations), SKY, 1), **lines}
    seconds = np.array(state.ended_after)
    unit, length = next((each for each in _TIME_UNITS if seconds[-1] > 5 * each[1]), ("seconds", 1))
    clocks = {"Folds trained": np.arange(1.0, len(seconds) + 1), f"Time spent searching ({unit})": seconds / length}
    grid = panels(WIDE, 3.1, 2, 2, top=0.35)
    untuned = [
        each.score for each in scores.complete[:1] if state.defaults and each.number == state.defaults["evaluation"]
    ]
    for axes, (title, clock) in zip(grid, clocks.items(), strict=True):
        scores.scatter(axes, clock[jobs(drawn)], scores.of(drawn))
        for name, (records, colour, width) in lines.items():
            if records:
                steps, heights = clock[[*jobs(records), -1]], scores.of([*records, records[-1]])
                axes.step(steps, heights, where="post", color=colour, linewidth=width, label=name)
        for score in untuned:
            axes.axhline(score, color=INK, linewidth=0.9, linestyle="--", label="defaults")
        axes.plot(clock[jobs([scores.best])], scores.of([scores.best]), label=scores.best_name, **STAR)
        axes.set(xlabel=title, xlim=(0, 1.02 * clock[-1] or 1))
    grid[0].set_ylabel(scores.name)
    grid[0].locator_params(axis="x", integer=True)
    grid[0].legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=4)
    caption = f"{'Higher' if scores.sign > 0 else 'Lower'} is better. {scores.caption()}"
    if state.finished and state.dataset:
        caption += " The line holds the search's luck, so fresh seeds chose the winner."
    return Section("How the score improved", [Chart("Best score against folds and time", as_svg(grid[0]), caption)])


def racing_block(state: SearchState) -> Block:
    if state.config["search"]["strategy"] != "guided" or state.folds == 1:
        return "No folds were saved by racing: that takes the guided strategy and more than one fold."
    # A failure also cuts an evaluation short, but that is no saving.
    lengths = Counter(len(each.scores) for each in state.history.evaluations if not (each.failed or each.pending))
    if not lengths:
        return "No evaluation has been raced yet."
    possible = lengths.total() * state.folds
    saved = possible - sum(length * count for length, count in lengths.items())
    [axes] = panels(HALF, 3.0)
    bars = axes.bar(list(lengths), list(lengths.values()), 0.7, color=BLUE)
    if state.folds <= _MOST_LABELLED_BARS:
        axes.bar_label(bars, padding=2)
    axes.locator_params(integer=True)
    axes.locator_params(axis="x", nbins=_MOST_LABELLED_BARS)
    axes.set(xlabel="Folds trained", ylabel="Evaluations", xlim=(0.4, state.folds + 0.6))
    caption = (
        f"An evaluation gets another fold only while it may still be the best. In all, {possible:,} were possible."
    )
    return Chart(f"Racing saved {counted(saved, 'fold')} ({saved / possible:.0%})", as_svg(axes), caption)


def failures_section(state: SearchState) -> Section:
    causes = commonest_causes(state.history.evaluations)
    cells = [[cause["message"], f"{cause['evaluations']:,}"] for cause in causes[:_MOST_CAUSES]]
    notes = ["The charts leave them out. flocktune export gives each error with its traceback."]
    title = f"{counted(len(state.history.failed), 'evaluation')} failed"
    return Section("Failures", [Table(title, ["Commonest causes", "Evaluations"], cells, notes)] if causes else [])
