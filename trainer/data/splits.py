"""The paper's protocol: 70/10/20, then folds inside the 70%, all stratified by class and disjoint by group."""

import hashlib
import itertools
import warnings
from dataclasses import dataclass

import numpy as np

from flocktune.trainer.data.table import Rows

_SHARES = np.array([0.7, 0.1, 0.2])
# scikit-learn's group splitter takes a Python step for each group, so beyond this many they are dealt in bundles.
_MOST_GROUPS = 1000


@dataclass(frozen=True)
class Split:
    """Row numbers, each array ascending."""

    train: Rows
    validation: Rows
    test: Rows
    folds: tuple[Rows, ...]  # the rows of `train` that each fold holds out

    def held_out(self, fold: int | None) -> Rows:
        """The rows whose loss stops a job."""
        return self.validation if fold is None else self.folds[fold]

    def fitted(self, fold: int | None) -> Rows:
        """The rows that a job learns from."""
        return self.train if fold is None else np.setdiff1d(self.train, self.folds[fold], assume_unique=True)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for rows in (self.train, self.validation, self.test, *self.folds):
            digest.update(np.append(rows, -1).astype("<i8").tobytes())
        return digest.hexdigest()[:32]


def fold_parts(folds: int) -> int:
    """How many parts the training rows are dealt into. A single fold holds out a fifth."""
    return 5 if folds == 1 else folds


def split_parts(labels: Rows, groups: Rows | None, fewest_in_train: int, seed: int) -> tuple[Rows, Rows, Rows]:
    """Training, validation and test rows. The training part gets at least `fewest_in_train` groups.

    Deals the rows into tenths, then takes as validation and test parts those that come nearest to 10% and 20%.
    With few groups the tenths differ in size, so taking the first three would miss by much more.
    """
    units = len(labels) if groups is None else len(np.unique(groups))
    tenths = _deal(labels, groups, min(10, units), seed)
    class_counts = np.array([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in tenths])
    unit_counts = np.array([len(rows if groups is None else np.unique(groups[rows])) for rows in tenths])

    def flaws(choice: tuple[int, ...]) -> tuple[bool, int, int, float]:
        rest = [index for index in range(len(tenths)) if index not in choice]
        parts = np.array([class_counts[part].sum(axis=0) for part in (rest, [choice[0]], list(choice[1:]))])
        too_few_groups = bool(unit_counts[rest].sum() < fewest_in_train)
        rare_classes = np.sum([(class_counts[rest] > 0).sum(axis=0) < 2, parts[0] < fewest_in_train])
        distance = np.square(parts.sum(axis=1) / len(labels) - _SHARES).sum()
        return too_few_groups, int(rare_classes), int((parts[2] == 0).sum()), round(float(distance), 9)

    choices = [
        (validation, *test)
        for size in range(1, min(3, len(tenths) - 2) + 1)
        for test in itertools.combinations(range(len(tenths)), size)
        for validation in range(len(tenths))
        if validation not in test
    ]
    validation, *test = min(choices, key=flaws)
    test_rows = np.sort(np.concatenate([tenths[index] for index in test]))
    train_rows = np.setdiff1d(np.arange(len(labels)), np.concatenate([tenths[validation], test_rows]))
    return train_rows, tenths[validation], test_rows


def split_folds(train: Rows, labels: Rows, groups: Rows | None, folds: int, seed: int) -> tuple[Rows, ...]:
    """The held-out rows of each fold. Reads the labels and groups of the training rows only."""
    parts = _deal(labels[train], None if groups is None else groups[train], fold_parts(folds), seed)
    return tuple(train[part] for part in parts[:folds])


def _deal(labels: Rows, groups: Rows | None, parts: int, seed: int) -> list[Rows]:
    """`parts` disjoint sets of rows, none empty."""
    # Imported here because workers load `Split` and have no use for a second of scikit-learn's start-up.
    from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

    seed %= 2**32
    if groups is not None:
        distinct, groups = np.unique(groups, return_inverse=True)
        groups = np.random.default_rng(seed).permutation(len(distinct))[groups] % max(_MOST_GROUPS, parts)

    def deal_with(splitter: type) -> list[Rows]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # the caller checks classes by name
            return [rows for _, rows in splitter(parts, shuffle=True, random_state=seed).split(labels, labels, groups)]

    # Stratifying needs a class as large as the number of parts, and with odd groups it can leave a part empty.
    if np.bincount(labels).max() >= parts:
        dealt = deal_with(StratifiedKFold if groups is None else StratifiedGroupKFold)
        if all(len(rows) for rows in dealt):
            return dealt
    return deal_with(KFold if groups is None else GroupKFold)
