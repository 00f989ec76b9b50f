"""The winner's answers: as arrays, records, a table in a file, and text."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flocktune.orchestrator.analysis.tables import Table, figure, synthetic_mark
from flocktune.orchestrator.core.records import Metrics
from flocktune.orchestrator.serving import CLASS, probability_column

Shares = NDArray[np.float32]  # [rows, classes]


# The baseline and the contributions are those of the predicted class.
Prediction = TypedDict(
    "Prediction",
    {"row": int, "class": str, "probabilities": Metrics, "baseline": float | None, "contributions": Metrics},
)


class PredictionRecord(Prediction):
    id: str | None
    missing: dict[str, str]


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays have a row for each clip or table row, and a column for each class."""

    classes: tuple[str, ...]
    ids: list[str | None]  # a clip's first file, or the table's `id`
    probabilities: Shares
    baseline: Shares | None  # with every modality missing; None if contributions weren't computed
    contributions: dict[str, Shares]  # with the baseline, they add up to the probabilities
    missing: list[dict[str, str]]  # the modalities that each row lacks, with the cause
    skipped: dict[str, str]  # the clips that have no row, with the cause
    notes: list[str]
    synthetic_data: bool

    @property
    def predicted(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(axis=1)]

    def records(self) -> list[PredictionRecord]:
        baselines = [None] * len(self.ids) if self.baseline is None else self._of_predicted(self.baseline).tolist()
        shares = {name: self._of_predicted(each).tolist() for name, each in self.contributions.items()}
        return [
            {
                "row": row,
                "id": self.ids[row],
                CLASS: predicted,
                "probabilities": dict(zip(self.classes, self.probabilities[row].tolist(), strict=True)),
                "baseline": baselines[row],
                "contributions": {name: each[row] for name, each in shares.items()},
                "missing": self.missing[row],
            }
            for row, predicted in enumerate(self.predicted)
        ]

    def table(self) -> pa.Table:
        """The records, with a column for each class and each modality."""
        columns = {"row": np.arange(len(self.ids)), "id": pa.array(self.ids, pa.string()), CLASS: self.predicted}
        columns |= dict(zip(map(probability_column, self.classes), self.probabilities.T, strict=True))
        columns |= {} if self.baseline is None else {"baseline": self._of_predicted(self.baseline)}
        columns |= {f"contribution.{name}": self._of_predicted(each) for name, each in self.contributions.items()}
        columns["missing"] = [", ".join(each) for each in self.missing]
        return pa.table(columns | ({"synthetic_data": np.ones(len(self.ids), bool)} if self.synthetic_data else {}))

    def text(self) -> str:
        records, synthetic = self.records(), synthetic_mark(self.synthetic_data)
        tables = self._in_detail(records[0], synthetic) if len(records) == 1 else [self._in_rows(records, synthetic)]
        return "\n\n".join(table.text() for table in tables)

    def _in_detail(self, record: PredictionRecord, synthetic: str) -> list[Table]:
        ranked = sorted(record["probabilities"].items(), key=lambda each: -each[1])
        title, cells = f"{_name(record)}: {record[CLASS]}{synthetic}", [[name, figure(each)] for name, each in ranked]
        heads = ["", "Probability"]
        if self.baseline is None:
            return [Table(title, heads, cells, self.notes)]
        explained = f"What makes up the probability of {record[CLASS]}"
        return [Table(title, heads, cells), contribution_table(explained, record, self.notes, record["missing"])]

    def _in_rows(self, records: list[PredictionRecord], synthetic: str) -> Table:
        cells = [
            [
                _name(record),
                record[CLASS],
                *map(figure, record["probabilities"].values()),
                *_shares(record, record["missing"]).values(),
            ]
            for record in records
        ]
        shares = ", and each modality's contribution to the highest" if self.contributions else ""
        heads = ["", "Class", *self.classes, *self.contributions]
        return Table(f"Probabilities{shares}{synthetic}", heads, cells, self.notes)

    def _of_predicted(self, shares: Shares) -> NDArray[np.float32]:
        return np.take_along_axis(shares, self.probabilities.argmax(axis=1, keepdims=True), axis=1)[:, 0]


def contribution_table(title: str, prediction: Prediction, notes: list[str], missing: Container[str] = ()) -> Table:
    cells = [["no modality", figure(prediction["baseline"])], *map(list, _shares(prediction, missing).items())]
    return Table(title, ["", "Contribution"], cells, notes)


def _name(record: PredictionRecord) -> str:
    return record["id"] or f"row {record['row']}"


def _shares(prediction: Prediction, missing: Container[str]) -> dict[str, str]:
    return {key: "missing" if key in missing else f"{each:+.3f}" for key, each in prediction["contributions"].items()}
