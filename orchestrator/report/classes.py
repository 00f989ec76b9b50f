"""The winner on the test part: which classes it tells apart, and what it draws on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.orchestrator.analysis.stored_tests import StoredTests, UnavailableError
from flocktune.orchestrator.analysis.tables import Table, figure
from flocktune.orchestrator.report.blocks import Block, Chart, Row, Section, ShadedTable
from flocktune.orchestrator.report.drawing import BLUE, GREY, HALF, INK, PALETTE, as_svg, label, named_rows, panels
from flocktune.orchestrator.report.scores import thinned
from flocktune.search_spaces.parameters import Array

_MOST_CLASSES, _MOST_MODALITIES, _MOST_CORNERS = 30, 20, 300

Curve = Array  # [points, 2]: the rates of false and of true positives


def classes_section(predictions: StoredTests) -> Section:
    state = predictions.state
    assert state.dataset
    names = state.dataset["classes"]
    confusion = np.array(state.tests[state.winner]["confusion"])
    commonest = np.argsort(-confusion.sum(axis=1), kind="stable")[:_MOST_CLASSES].tolist()
    curves: dict[int, Curve] = {}

    def roc_chart() -> Block:
        labels, probabilities = predictions.truth()["labels"], predictions.probabilities(state.winner)
        for index in commonest:
            if 0 < confusion[index].sum() < len(labels):
                curves[index] = roc_curve(labels == index, probabilities[:, index])
        return _roc_chart(names, curves)

    roc = _unless_unavailable("The ROC curves are", roc_chart)
    modalities = _unless_unavailable("Modality importance is", lambda: _modalities(predictions))
    kept = sorted(commonest)
    scope = f" These are the {len(kept)} commonest of {len(names)} classes." if len(kept) < len(names) else ""
    return Section(
        "The winner on the test part",
        [
            f"Scores by class are those of the saved model, which is the first seed's.{scope}",
            Row([_confusion(names, confusion, kept), _per_class(names, confusion, kept, curves)]),
            Row([roc, modalities]),
        ],
    )


def roc_curve(positive: NDArray[np.bool_], scores: NDArray[Any]) -> Curve:
    """As scikit-learn's, which takes longer to import than the rest of this section to draw."""
    _, rank = np.unique(-scores, return_inverse=True)
    counts = np.column_stack([np.bincount(rank, side).cumsum() for side in (~positive, positive)])
    return np.vstack([[0, 0], counts / counts[-1]])


def _area(curve: Curve) -> float:
    return float(np.trapezoid(curve[:, 1], curve[:, 0]))


def _unless_unavailable(subject: str, make: Callable[[], Block]) -> Block:
    try:
        return make()
    except UnavailableError as reason:
        return f"{subject} left out: {reason}."


def _confusion(names: list[str], confusion: NDArray[Any], kept: list[int]) -> Table:
    part = np.ix_(kept, kept)
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    cells = [[names[index], *map(str, row)] for index, row in zip(kept, confusion[part], strict=True)]
    notes = ["Rows are true classes and columns predicted. The shade is the share of the row."]
    return ShadedTable("Confusion matrix", ["", *(names[index] for index in kept)], cells, notes, shares[part].tolist())


def _per_class(names: list[str], confusion: NDArray[Any], kept: list[int], curves: dict[int, Curve]) -> Table:
    cells = []
    for index in kept:
        right, actual, predicted = confusion[index, index], confusion[index].sum(), confusion[:, index].sum()
        ratios = ((right, predicted), (right, actual), (2 * right, actual + predicted))
        figures = [top / bottom if bottom else None for top, bottom in ratios]
        figures.append(_area(curves[index]) if index in curves else None)
        cells.append([names[index], f"{actual:,}", *(figure(each) or "–" for each in figures)])
    return Table("Scores by class", ["", "Rows", "Precision", "Recall", "F1", "AUC"], cells)


def _roc_chart(names: list[str], curves: dict[int, Curve]) -> Chart:
    if not curves:
        raise UnavailableError("the test part holds a single class")
    drawn = sorted(curves, key=lambda index: _area(curves[index]))[: len(PALETTE)][::-1]
    [axes] = panels(HALF, 3.7)
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    lines = [
        axes.plot(*np.transpose(thinned(curves[index].tolist(), _MOST_CORNERS)), color=colour, linewidth=1.4)[0]
        for index, colour in zip(drawn, PALETTE, strict=False)
    ]
    texts = [f"{_area(curves[index]):.3f}  {label(names[index], 18)}" for index in drawn]
    axes.legend(lines, texts, loc="lower right", frameon=True, edgecolor="none", framealpha=0.9)
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.01, 1), ylim=(0, 1.01))
    scope = f" These are the {len(drawn)} with the lowest." if len(drawn) < len(curves) else ""
    return Chart("ROC curves", as_svg(axes), f"Each class against the rest, with the area under its curve.{scope}")


def _modalities(predictions: StoredTests) -> Chart:
    state = predictions.state
    assert state.dataset and state.defaults
    sides = {"winner": (state.winner, BLUE)}
    if not state.winner_is_untuned and predictions.scored_repeats(state.defaults["evaluation"]):
        sides["defaults"] = (state.defaults["evaluation"], GREY)
    falls = {side: np.array(predictions.importances(candidate)) for side, (candidate, _) in sides.items()}
    order = np.argsort(-falls["winner"].mean(axis=0), kind="stable")[:_MOST_MODALITIES]
    names = list(state.dataset["modalities"])
    axes, height = named_rows([names[index] for index in order], top=0.35, row_height=0.6), 0.7 / len(sides)
    for place, (side, (_, colour)) in enumerate(sides.items()):
        rows, by_seed = np.arange(len(order)) + height * (place + 0.5) - 0.35, falls[side][:, order]
        axes.barh(rows, by_seed.mean(axis=0), 0.9 * height, color=colour, label=side)
        axes.plot(by_seed.ravel(), np.tile(rows, len(by_seed)), "o", color=INK, markersize=3)
    axes.set_xlabel("Fall in test accuracy")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2)
    caption = "How far accuracy falls when a modality is shuffled among the test rows. A dot is a seed."
    return Chart("Modality importance", as_svg(axes), caption)
