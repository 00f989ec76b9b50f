"""The winner on the test part: which classes it tells apart, and what it draws on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flocktune.orchestrator.analysis.stored_tests import Roc, StoredTests, UnavailableError
from flocktune.orchestrator.analysis.tables import Table, figure
from flocktune.orchestrator.report.axes import thinned
from flocktune.orchestrator.report.blocks import Block, Chart, Row, Section, ShadedTable
from flocktune.orchestrator.report.drawing import BLUE, GREY, HALF, INK, PALETTE, as_svg, label, named_rows, panels

_MOST_CLASSES, _MOST_MODALITIES, _MOST_CORNERS = 30, 20, 300


def classes_section(tests: StoredTests) -> Section:
    names = tests.dataset["classes"]
    commonest = np.argsort(-tests.confusion.sum(axis=1), kind="stable")[:_MOST_CLASSES].tolist()
    try:
        curves = tests.roc_curves(commonest)
        roc: Block = _roc_chart(names, curves)
    except UnavailableError as reason:
        curves, roc = {}, f"The ROC curves are left out: {reason}."
    kept = sorted(commonest)
    scope = f" These are the {len(kept)} commonest of {len(names)} classes." if len(kept) < len(names) else ""
    return Section(
        "The winner on the test part",
        [
            f"Scores by class are those of the saved model.{scope}",
            Row([_confusion(names, tests.confusion, kept), _per_class(tests, kept, curves)]),
            Row([roc, _modalities(tests)]),
        ],
    )


def _confusion(names: list[str], confusion: NDArray[Any], kept: list[int]) -> Table:
    part = np.ix_(kept, kept)
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    cells = [[names[index], *map(str, row)] for index, row in zip(kept, confusion[part], strict=True)]
    notes = ["Rows are true classes and columns predicted. The shade is the share of the row."]
    return ShadedTable("Confusion matrix", ["", *(names[index] for index in kept)], cells, notes, shares[part].tolist())


def _per_class(tests: StoredTests, kept: list[int], curves: dict[int, Roc]) -> Table:
    cells = []
    for index in kept:
        figures = [*tests.class_scores(index), curves[index].area if index in curves else None]
        name, rows = tests.dataset["classes"][index], tests.confusion[index].sum()
        cells.append([name, f"{rows:,}", *(figure(each) or "–" for each in figures)])
    return Table("Scores by class", ["", "Rows", "Precision", "Recall", "F1", "AUC"], cells)


def _roc_chart(names: list[str], curves: dict[int, Roc]) -> Chart:
    drawn = sorted(curves, key=lambda index: curves[index].area)[: len(PALETTE)][::-1]
    [axes] = panels(HALF, 3.7)
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    corners = [np.transpose(thinned(curves[index].corners.tolist(), _MOST_CORNERS)) for index in drawn]
    lines = [axes.plot(*each, color=colour, linewidth=1.4)[0] for each, colour in zip(corners, PALETTE, strict=False)]
    texts = [f"{curves[index].area:.3f}  {label(names[index], 18)}" for index in drawn]
    axes.legend(lines, texts, loc="lower right", frameon=True, edgecolor="none", framealpha=0.9)
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.01, 1), ylim=(0, 1.01))
    scope = f" These are the {len(drawn)} with the lowest." if len(drawn) < len(curves) else ""
    return Chart("ROC curves", as_svg(axes), f"Each class against the rest, with the area under its curve.{scope}")


def _modalities(tests: StoredTests) -> Block:
    try:
        falls = tests.importances()
    except UnavailableError as reason:
        return f"Modality importance is left out: {reason}."
    order = np.argsort(-falls["winner"].mean(axis=0), kind="stable")[:_MOST_MODALITIES]
    names = list(tests.dataset["modalities"])
    axes, height = named_rows([names[index] for index in order], top=0.35, row_height=0.6), 0.7 / len(falls)
    for place, (side, colour) in enumerate(zip(falls, (BLUE, GREY), strict=False)):
        rows, by_seed = np.arange(len(order)) + height * (place + 0.5) - 0.35, falls[side][:, order]
        axes.barh(rows, by_seed.mean(axis=0), 0.9 * height, color=colour, label=side)
        axes.plot(by_seed.ravel(), np.tile(rows, len(by_seed)), "o", color=INK, markersize=3)
    axes.set_xlabel("Fall in test accuracy")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2)
    caption = "How far accuracy falls when a modality is shuffled among the test rows. A dot is a seed."
    return Chart("Modality importance", as_svg(axes), caption)
