"""A winner's scores on another table in one JSON object, which `evaluate` returns, and as a table."""

from pathlib import Path
from typing import Literal, TypedDict

from flocktune.orchestrator.analysis.experiment_summary import HEADS, Figures
from flocktune.orchestrator.analysis.tables import Table, difference, figure, synthetic_mark
from flocktune.orchestrator.storage.tracking_status import TrackingStatus


class Overlap(TypedDict):
    """With the speakers that the winner was trained or stopped on."""

    speakers: list[str]
    rows: int


class TableFacts(TypedDict):
    """How the table fits the winner."""

    run_dir: str
    table: str
    synthetic_data: bool
    rows_left_out: dict[str, int]  # by class that the winner doesn't know
    absent_classes: list[str]
    overlap: Overlap | None  # None where that can't be told


class EvaluationRow(Figures):
    clips: int


class EvaluationSummary(TableFacts):
    state: Literal["finished"]
    name: str
    accuracy: float | None
    macro_f1: float | None
    rows: list[EvaluationRow]
    noise: float
    notes: list[str]


class SavedEvaluation(EvaluationSummary):
    files: list[str]
    mlflow: TrackingStatus | None


def evaluation_table(summary: EvaluationSummary) -> Table:
    cells = [
        [
            row["name"],
            str(row["clips"]),
            *(figure(row[name]) for name in HEADS),
            difference(row["difference"], "accuracy"),
        ]
        for row in summary["rows"]
    ]
    notes = [
        "Differences are from the first row, with paired 95% intervals over speakers.",
        f"Noise is Gaussian, of {summary['noise']:g} times each feature's deviation in training.",
    ]
    title = (
        f"The winner of {summary['name']} on {Path(summary['table']).name}{synthetic_mark(summary['synthetic_data'])}"
    )
    return Table(title, ["", "Clips", *HEADS.values(), "Accuracy difference"], cells, notes + summary["notes"])
