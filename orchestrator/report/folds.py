"""The leading evaluations, fold by fold."""

from statistics import mean

from flocktune.orchestrator.analysis.tables import Table
from flocktune.orchestrator.core.records import Candidate
from flocktune.orchestrator.report.blocks import Block, Chart, Row, Section, shown
from flocktune.orchestrator.report.drawing import GREY, HALF, INK, ORANGE, as_svg, panels
from flocktune.orchestrator.report.effort import racing_block
from flocktune.orchestrator.report.scores import Scores, drawable

_LEADERS, _MOST_FINALISTS, _MOST_COLUMNS = 3, 10, 10

FoldScores = dict[Candidate, dict[int, float]]


def folds_section(scores: Scores) -> Section:
    state = scores.state
    if state.folds == 1:
        return Section("Folds", ["The search has one fold, so there are no fold scores to compare and none to race."])
    confirmed = state.finished and state.dataset is not None
    by_candidate = _finalists(scores) if confirmed else _leaders(scores)
    note = "The finalists, trained again with fresh seeds." if confirmed else "The leading evaluations of the search."
    blocks: list[Block] = [Row([_chart(scores, by_candidate, note), racing_block(state)]), _table(scores, by_candidate)]
    return Section("Folds", blocks)


def _finalists(scores: Scores) -> FoldScores:
    state = scores.state
    assert state.finalists and state.defaults
    return {
        candidate: {fold: each["score"] for fold, each in state.confirmations[candidate].items() if "score" in each}
        for candidate in (state.winner, *state.finalists[:_MOST_FINALISTS], state.defaults["evaluation"])
    }


def _leaders(scores: Scores) -> FoldScores:
    leaders = sorted(scores.complete, key=lambda each: -scores.sign * each.score)[:_LEADERS]
    untuned = [each for each in scores.complete[:1] if _is_untuned(scores, each.number)]
    return {each.number: each.scores for each in (scores.best, *leaders, *untuned)}


def _is_untuned(scores: Scores, candidate: Candidate) -> bool:
    return scores.state.defaults is not None and candidate == scores.state.defaults["evaluation"]


def _roles(scores: Scores, candidate: Candidate) -> str:
    return ", ".join(
        [scores.best_name] * (candidate == scores.best.number) + ["defaults"] * _is_untuned(scores, candidate)
    )


def _chart(scores: Scores, by_candidate: FoldScores, caption: str) -> Chart:
    [axes] = panels(HALF, 3.0, top=0.35)
    legend = {}
    for candidate, by_fold in by_candidate.items():
        roles, folds = _roles(scores, candidate), sorted(by_fold)
        colour = ORANGE if candidate == scores.best.number else INK if roles else GREY
        [legend[roles or "others"]] = axes.plot(
            folds,
            drawable([by_fold[fold] for fold in folds]),
            "o--" if colour == INK else "o-",
            color=colour,
            linewidth=1.2,
            markersize=4,
            zorder=3 if roles else 2,
        )
    axes.locator_params(axis="x", integer=True, nbins=_MOST_COLUMNS)
    axes.set(xlabel="Fold", ylabel=scores.name, xlim=(-0.3, scores.state.folds - 0.7))
    axes.legend(legend.values(), legend, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
    return Chart("Fold scores", as_svg(axes), caption)


def _table(scores: Scores, by_candidate: FoldScores) -> Table:
    count = scores.state.folds
    folds, cells = range(count if count <= _MOST_COLUMNS else 0), []
    for candidate, by_fold in by_candidate.items():
        roles = _roles(scores, candidate)
        name = "Defaults" if candidate is None else f"Evaluation {candidate}{f' ({roles})' if roles else ''}"
        figures = [by_fold.get(fold) for fold in folds] + [mean(by_fold.values()) if len(by_fold) == count else None]
        cells.append([name, *("–" if each is None else shown(each) for each in figures)])
    return Table("", ["", *(f"Fold {fold}" for fold in folds), "Mean"], cells)
