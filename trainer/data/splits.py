"""Three parts, 70/10/20 by default, then folds inside the first, all stratified by class and disjoint by group."""

import hashlib
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flocktune.trainer.data.table import Rows
from flocktune.trainer.settings import DEFAULT_PARTS, SMALLEST_PART

Shares = tuple[float, float, float]
_Choice = tuple[tuple[int, ...], tuple[int, ...]]  # the shards of the validation part, and of the test part
_Penalty = tuple[bool, int, int, float]  # compared in order; the last is the squared distance from the wanted shares
_TOLERANCE = 0.001  # about two points of share moved from one part to another
_MOST_TEST_PARTS = 10

# scikit-learn's group splitter takes a Python step for each group, so beyond this many they are bundled.
_MOST_GROUPS = 1000


@dataclass(frozen=True)
class Split:
    """Row numbers, each array ascending."""

    train: Rows
    validation: Rows
    test: Rows
    folds: tuple[Rows, ...]  # the rows of `train` that each fold holds out

    def held_out(self, fold: int | None) -> Rows:
        """The rows that score a fold, and whose loss stops a job early."""
        return self.validation if fold is None else self.folds[fold]

    def fitted(self, fold: int | None, stops_early: bool = True) -> Rows:
        """The rows that a job learns from. Without early stopping, nothing needs the validation part held out."""
        rows = self.train if stops_early else np.union1d(self.train, self.validation)
        return rows if fold is None else np.setdiff1d(rows, self.folds[fold], assume_unique=True)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for rows in (self.train, self.validation, self.test, *self.folds):
            digest.update(np.append(rows, -1).astype("<i8").tobytes())
        return digest.hexdigest()[:32]


def fold_parts(folds: int) -> int:
    """How many parts the training rows are divided into. A single fold holds out a fifth."""
    return 5 if folds == 1 else folds


def fewest_to_split(folds: int) -> int:
    """The groups, and the rows of each class, that a drawn split needs: for the folds and two further parts."""
    return fold_parts(folds) + 2


def split_parts(
    labels: Rows, groups: Rows | None, fewest_in_train: int, seed: int, shares: Shares = DEFAULT_PARTS
) -> tuple[Rows, Rows, Rows]:
    """Training, validation and test rows. The training part gets at least `fewest_in_train` groups.

    Partitions the rows into shards, then takes as validation and test parts those nearest to their shares.
    With few groups the shards differ in size, so taking the first ones would miss by much more.
    """
    units = len(labels) if groups is None else len(np.unique(groups))
    in_tenths = tuple(shares) == DEFAULT_PARTS
    shards = _partition(labels, groups, min(10 if in_tenths else round(1 / SMALLEST_PART), units), seed)
    class_counts = np.array([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in shards])
    unit_counts = np.array([len(rows if groups is None else np.unique(groups[rows])) for rows in shards])

    def penalty(choice: _Choice) -> _Penalty:
        rest = [index for index in range(len(shards)) if index not in choice[0] + choice[1]]
        parts = np.array([class_counts[list(part)].sum(axis=0) for part in (rest, *choice)])
        too_few_groups = bool(unit_counts[rest].sum() < fewest_in_train)
        rare_classes = np.sum([(class_counts[rest] > 0).sum(axis=0) < 2, parts[0] < fewest_in_train])
        distance = np.square(parts.sum(axis=1) / len(labels) - shares).sum()
        return too_few_groups, int(rare_classes), int((parts[2] == 0).sum()), round(float(distance), 9)

    choices = _every_choice(len(shards)) if in_tenths else _runs_of_shards(len(shards))
    best = _one_of_the_nearest({choice: penalty(choice) for choice in choices}, seed)
    validation, test = (np.sort(np.concatenate([shards[index] for index in part])) for part in best)
    return np.setdiff1d(np.arange(len(labels)), np.concatenate([validation, test])), validation, test


def _one_of_the_nearest(penalties: dict[_Choice, _Penalty], seed: int) -> _Choice:
    """Groups of unequal size fall into the same shards under any seed, so the seed must also choose the test part."""
    *fewest, nearest = min(penalties.values())
    by_test_part: dict[frozenset[int], _Choice] = {}
    for choice in sorted(penalties, key=penalties.__getitem__):
        if penalties[choice] <= (*fewest, nearest + _TOLERANCE):
            by_test_part.setdefault(frozenset(choice[1]), choice)
    return list(by_test_part.values())[seed % min(len(by_test_part), _MOST_TEST_PARTS)]


def _every_choice(shards: int) -> Iterator[_Choice]:
    """One shard to validate on, and up to three to test on."""
    for size in range(1, min(3, shards - 2) + 1):
        for test in itertools.combinations(range(shards), size):
            yield from (((validation,), test) for validation in range(shards) if validation not in test)


def _runs_of_shards(shards: int) -> Iterator[_Choice]:
    """Twenty shards have too many subsets to try, so each part is a run of neighbours."""
    for start in range(shards):
        order = (*range(start, shards), *range(start))
        yield from ((order[:cut], order[cut:end]) for cut, end in itertools.combinations(range(1, shards), 2))


def split_folds(train: Rows, labels: Rows, groups: Rows | None, folds: int, seed: int) -> tuple[Rows, ...]:
    """The held-out rows of each fold. Reads the labels and groups of the training rows only."""
    parts = _partition(labels[train], None if groups is None else groups[train], fold_parts(folds), seed)
    return tuple(train[part] for part in parts[:folds])


def split_off_validation(train: Rows, labels: Rows, groups: Rows | None, seed: int) -> tuple[Rows, Rows]:
    """Training and validation rows, in the default proportion, for a table that gives only training and test rows."""
    units = len(train) if groups is None else len(np.unique(groups[train]))
    shards = min(units, round(1 + DEFAULT_PARTS[0] / DEFAULT_PARTS[1]))
    validation = train[_partition(labels[train], None if groups is None else groups[train], shards, seed)[0]]
    return np.setdiff1d(train, validation), validation


def connected_components(pairs: Rows, count: int) -> Rows:
    """For each of `count` nodes, the lowest node of its component in the graph whose edges are `pairs` [2, edges]."""
    from scipy.sparse import coo_array, csgraph  # which workers have no use for

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return first_of_equals(csgraph.connected_components(graph, directed=False)[1])


def first_of_equals(values: ArrayLike) -> Rows:
    """For each value, the index of its first occurrence."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(firsts[inverse])


def _partition(labels: Rows, groups: Rows | None, parts: int, seed: int) -> list[Rows]:
    """`parts` disjoint sets of rows, none empty: stratified by class where possible, and never dividing a group."""
    # Imported here because workers load `Split` and have no use for a second of scikit-learn's start-up.
    from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

    seed %= 2**32
    if groups is not None:
        distinct, groups = np.unique(groups, return_inverse=True)
        groups = np.random.default_rng(seed).permutation(len(distinct))[groups] % max(_MOST_GROUPS, parts)

    def partition_with(splitter: type) -> list[Rows]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # the caller checks classes by name
            return [rows for _, rows in splitter(parts, shuffle=True, random_state=seed).split(labels, labels, groups)]

    # Stratifying needs a class as large as the number of parts, and with odd groups it can leave a part empty.
    if np.bincount(labels).max() >= parts:
        found = partition_with(StratifiedKFold if groups is None else StratifiedGroupKFold)
        if all(len(rows) for rows in found):
            return found
    return partition_with(KFold if groups is None else GroupKFold)
