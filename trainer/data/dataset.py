"""A checked and split table: what the driver prepares once and sends to every worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flocktune.trainer.data.cache import Fetch, open_table
from flocktune.trainer.data.splits import Split
from flocktune.trainer.data.table import FeatureTable, ModalityShape, Rows
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import absolute, local_path
from flocktune.trainer.files.node_cache import file_fingerprint
from flocktune.trainer.metrics import score_probabilities
from flocktune.trainer.settings import DataSettings

if TYPE_CHECKING:
    from flocktune.trainer.data.columns import Categories

SYNTHETIC_KEY = b"flocktune.synthetic"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Holds labels and row numbers. The features stay on disk until `open_table`."""

    source: str  # the table as the user named it
    path: Path  # where the machine that prepared it has it
    fingerprint: str  # of the file's bytes
    columns: dict[str, str]  # each modality's column
    shapes: tuple[ModalityShape, ...]
    classes: tuple[str, ...]
    labels: Rows  # each row's index into `classes`
    groups: Rows | None
    split: Split
    synthetic: bool
    notes: list[str]  # things that the user should be told
    fetch: Fetch | None = None
    recipe: str | None = None  # how `flocktune extract` made the table, as JSON; None if it didn't

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def open_table(self) -> FeatureTable:
        return open_table(self.path, self.fingerprint, self.columns, self.fetch)

    def describe(self) -> dict[str, Any]:
        def size(rows: Rows) -> dict[str, int | None]:
            return {"rows": len(rows), "groups": None if self.groups is None else len(np.unique(self.groups[rows]))}

        split = self.split
        return {
            "table": self.source,
            "fingerprint": self.fingerprint,
            "synthetic": self.synthetic,
            "rows": len(self.labels),
            "classes": list(self.classes),
            "modalities": {
                shape.name: {"features": shape.features, "sequence": shape.sequence} for shape in self.shapes
            },
            "parts": {"train": size(split.train), "validation": size(split.validation), "test": size(split.test)},
            "folds": [size(rows) for rows in split.folds],
            "split_fingerprint": split.fingerprint(),
            "recipe": self.recipe,
        }

    def is_as(self, described: dict[str, Any]) -> bool:
        """Whether its content and its split are those of an earlier `describe`."""
        return (self.fingerprint, self.split.fingerprint()) == (
            described["fingerprint"],
            described["split_fingerprint"],
        )

    def majority_baseline(self, accuracy_weight: float) -> dict[str, float]:
        """The mean over the folds of always answering the commonest class of the fold's training rows."""
        per_fold = []
        for fold, held_out in enumerate(self.split.folds):
            counts = np.bincount(self.labels[self.split.fitted(fold)], minlength=len(self.classes))
            probabilities = np.tile(counts / counts.sum(), (len(held_out), 1))
            per_fold.append(score_probabilities(self.labels[held_out], probabilities, accuracy_weight).metrics)
        names = [name for name in per_fold[0] if all(name in metrics for metrics in per_fold)]
        return {name: float(np.mean([metrics[name] for metrics in per_fold])) for name in names}


Splitter = Callable[[Path, "Categories", "Categories | None", "Categories | None", int, int], Split]


def prepare_dataset(settings: DataSettings, folds: int, seed: int, splitter: Splitter | None = None) -> Dataset:
    """Checks, splits and converts the table. Raises DataError for anything wrong with it.

    `splitter` replaces the paper's protocol, `protocol.split_table`.
    """
    # Workers import this module to load a Dataset, and don't need pyarrow for that.
    from flocktune.trainer.data.columns import find_modalities, open_parquet, plain, read_categories
    from flocktune.trainer.data.protocol import split_table
    from flocktune.trainer.extraction.recipe import stored_recipe

    path = local_path(settings.table)
    notes = []
    with open_parquet(path) as file:
        schema, recipe = file.schema_arrow, stored_recipe(file)
        columns = find_modalities(path, schema, settings.modalities)
        group = settings.group
        if group == "auto":
            group = "speaker" if "speaker" in map(plain, schema.names) else None
            if group is None:
                notes.append("There is no speaker column, so rows are split without groups; data.group names one.")
        if settings.split is None and "split" in map(plain, schema.names):
            notes.append("The table's own split column is not used: the seed draws the parts. data.split would use it.")
        labels = read_categories(path, file, settings.label)
        groups = None if group is None else read_categories(path, file, group)
        parts = None if settings.split is None else read_categories(path, file, settings.split)
    split = (splitter or partial(split_table, shares=settings.parts))(path, labels, groups, parts, folds, seed)
    fingerprint = file_fingerprint(path)
    table = open_table(path, fingerprint, columns)
    for modality in table:
        if not modality.lengths()[split.train].any():
            raise DataError(f"{path}: column {columns[modality.shape.name]!r} is missing in every training row")
    return Dataset(
        source=str(absolute(settings.table)),
        path=path,
        fingerprint=fingerprint,
        columns=columns,
        shapes=tuple(modality.shape for modality in table),
        classes=labels.names,
        labels=labels.codes,
        groups=None if groups is None else groups.codes,
        split=split,
        synthetic=SYNTHETIC_KEY in (schema.metadata or {}),
        notes=notes + _notes_on_names(labels, groups, split) + _notes_on_features(table),
        recipe=recipe,
    )


def _notes_on_names(labels: "Categories", groups: "Categories | None", split: Split) -> list[str]:
    notes = [
        f"Column {names.column!r}: {names.respelled} values differ from others only in spaces or letter case, "
        "and were read as the same."
        for names in (labels, groups)
        if names is not None and names.respelled
    ]
    if absent := [labels.names[code] for code in np.setdiff1d(labels.codes, labels.codes[split.test])]:
        notes.append(f"The test part has no row of {', '.join(map(repr, absent))}, so it has no AUC.")
    return notes


def _notes_on_features(table: FeatureTable) -> list[str]:
    notes = []
    missing = np.array([modality.lengths() == 0 for modality in table])
    for modality, rows in zip(table, missing, strict=True):
        name = modality.shape.name
        if modality.non_finite:
            notes.append(f"Modality {name!r}: {modality.non_finite} non-finite values were treated as missing.")
        if rows.any():
            notes.append(f"Modality {name!r} is missing in {rows.sum()} of {len(rows)} rows.")
    if blank := missing.all(axis=0).sum():
        notes.append(f"{blank} rows have no modality at all; the model can only guess their class.")
    return notes
