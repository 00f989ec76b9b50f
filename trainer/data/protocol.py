"""Applies the split to a table's columns, and says which column is at fault when it can't be done."""

from pathlib import Path

import numpy as np

from flocktune.trainer.data.columns import Categories, plain, shorten
from flocktune.trainer.data.splits import Shares, Split, fewest_to_split, fold_parts, split_folds, split_parts
from flocktune.trainer.data.table import Rows
from flocktune.trainer.errors import DataError
from flocktune.trainer.settings import DEFAULT_PARTS, MAX_FOLDS

MAX_CLASSES = 1000

_PARTS = ("train", "validation", "test")
PART_SPELLINGS = {"train": 0, "training": 0, "validation": 1, "valid": 1, "val": 1, "dev": 1, "test": 2, "testing": 2}


def split_table(
    path: Path,
    labels: Categories,
    groups: Categories | None,
    parts: Categories | None,
    folds: int,
    seed: int,
    shares: Shares = DEFAULT_PARTS,
) -> Split:
    if not 1 <= folds <= MAX_FOLDS:
        raise DataError(f"{path}: can't be split into {folds} folds; the number must be from 1 to {MAX_FOLDS}")
    if not 2 <= len(labels.names) <= MAX_CLASSES:
        raise DataError(
            f"{path}: column {labels.column!r} must hold from 2 to {MAX_CLASSES} classes, "
            f"but holds {len(labels.names)}: {shorten(list(labels.names), 3)}"
        )
    group_codes = None if groups is None else groups.codes
    needed = fold_parts(folds)
    purpose = "one fold (a held-out fifth)" if folds == 1 else f"{folds} folds"
    if parts is None:
        everything = np.arange(len(labels.codes))
        use = f"; {purpose}, a validation and a test part"
        _check_enough(path, labels, groups, everything, fewest_to_split(folds), use)
        train, validation, test = split_parts(labels.codes, group_codes, needed, seed, shares)
    else:
        train, validation, test = _given_parts(path, parts, groups)
    _check_enough(path, labels, groups, train, needed, f" in the training part; {purpose}")
    split = Split(train, validation, test, split_folds(train, labels.codes, group_codes, folds, seed))
    for fold in range(folds):
        counts = np.bincount(labels.codes[split.fitted(fold)], minlength=len(labels.names))
        if counts.min() == 0:
            raise DataError(
                f"{path}: column {labels.column!r}: class {labels.names[counts.argmin()]!r} comes from too few groups: "
                f"fold {fold} would have none of it to train on. Drop or merge the class"
            )
    return split


def _check_enough(path: Path, labels: Categories, groups: Categories | None, rows: Rows, needed: int, use: str) -> None:
    if groups is not None and (count := len(np.unique(groups.codes[rows]))) < needed:
        raise DataError(
            f"{path}: column {groups.column!r} has too few groups: {count}{use} need at least {needed}. "
            "Use fewer folds, or set data.group to null"
        )
    counts = np.bincount(labels.codes[rows], minlength=len(labels.names))
    if counts.min() < needed:
        raise DataError(
            f"{path}: column {labels.column!r}: class {labels.names[counts.argmin()]!r} has too few rows: "
            f"{counts.min()}{use} need at least {needed}. Drop or merge the class"
        )


def _given_parts(path: Path, parts: Categories, groups: Categories | None) -> tuple[Rows, Rows, Rows]:
    for code, name in enumerate(parts.names):
        if plain(name) not in PART_SPELLINGS:
            row = int(np.argmax(parts.codes == code))
            raise DataError(
                f"{path}: column {parts.column!r}, row {row} is {name!r}; it must be train, validation or test"
            )
    part_of_row = np.array([PART_SPELLINGS[plain(name)] for name in parts.names])[parts.codes]
    rows = {name: np.flatnonzero(part_of_row == index) for index, name in enumerate(_PARTS)}
    for name, members in rows.items():
        if not len(members):
            raise DataError(f"{path}: column {parts.column!r} has no {name} rows; all three parts are needed")
    if groups is not None:
        for first, second in (("train", "validation"), ("train", "test"), ("validation", "test")):
            if (shared := np.intersect1d(groups.codes[rows[first]], groups.codes[rows[second]])).size:
                raise DataError(
                    f"{path}: column {parts.column!r} puts {groups.column} {groups.names[shared[0]]!r} in both the "
                    f"{first} and the {second} part. Move those rows, or set data.group to null to allow it"
                )
    return rows["train"], rows["validation"], rows["test"]
