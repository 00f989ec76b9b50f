from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flocktune.trainer.data.columns import Categories
from flocktune.trainer.data.protocol import SplitRequest, split_table
from flocktune.trainer.errors import DataError


def categories(column, values):
    names, codes = np.unique(values, return_inverse=True)
    return Categories(column, tuple(map(str, names)), codes, 0)


def split(labels, groups, folds=5, seed=0, **shares):
    groups = None if groups is None else categories("speaker", groups)
    return split_table(
        SplitRequest(Path("table"), categories("label", labels), groups, None, None, folds, seed, **shares)
    )


@settings(max_examples=80)
@given(
    rows=st.integers(4, 300),
    speakers=st.none() | st.integers(1, 40),
    classes=st.integers(2, 5),
    folds=st.integers(1, 6),
    evenness=st.sampled_from([0.5, 50.0]),
    seed=st.integers(-5, 2**40),
)
def test_any_table_is_split_soundly_or_refused(rows, speakers, classes, folds, evenness, seed):
    generator = np.random.default_rng(abs(seed))
    labels = generator.choice(classes, rows, p=generator.dirichlet([evenness] * classes))
    groups = speakers and generator.choice(speakers, rows, p=generator.dirichlet([evenness] * speakers))
    try:
        found = split(labels, groups, folds, seed)
    except DataError:
        rarest = min(np.sum(labels == label) for label in range(classes))
        spread = min(len(set(groups[labels == label])) for label in range(classes)) if speakers else rarest
        assert rarest < 20 or spread < 8
        return
    units = np.arange(rows) if groups is None else groups
    parts = (found.train, found.validation, found.test)
    assert sorted(np.concatenate(parts)) == list(range(rows))
    assert sum(len(set(units[part])) for part in parts) == len(set(units))
    assert len(found.folds) == folds
    assert all(len(part) for part in (*parts, *found.folds))
    assert folds == 1 or sorted(np.concatenate(found.folds)) == list(found.train)
    for fold in range(folds):
        assert set(found.held_out(fold)) | set(found.fitted(fold)) == set(found.train)
        assert not set(units[found.held_out(fold)]) & set(units[found.fitted(fold)])
        assert set(labels[found.fitted(fold)]) == set(labels)
    assert split(labels, groups, folds, seed).fingerprint() == found.fingerprint()


@pytest.mark.parametrize("speakers", [None, 10, 24, 91, 1500])
def test_the_parts_are_near_70_10_20_and_stratified(speakers):
    generator = np.random.default_rng(0)
    labels = generator.choice(4, 3000, p=[0.5, 0.3, 0.15, 0.05])
    found = split(labels, speakers and generator.integers(speakers, size=3000))
    parts = (found.train, found.validation, found.test)
    assert [len(part) / 3000 for part in parts] == pytest.approx([0.7, 0.1, 0.2], abs=0.025)
    for part in (*parts, *found.folds):
        assert np.bincount(labels[part]) / len(part) == pytest.approx([0.5, 0.3, 0.15, 0.05], abs=0.06)


def test_one_fold_holds_out_a_fifth():
    found = split(np.arange(500) % 2, None, folds=1)
    assert [len(rows) for rows in found.folds] == [70]


def test_the_fewest_speakers_that_five_folds_allow():
    groups = np.arange(140) % 7
    assert [len(set(groups[rows])) for rows in split(np.arange(140) % 2, groups).folds] == [1] * 5


def test_the_seed_changes_the_split():
    assert (
        len({split(np.arange(480) // 24 % 4, np.arange(480) % 24, seed=seed).fingerprint() for seed in range(3)}) == 3
    )


@pytest.mark.parametrize(("speakers", "sizes"), [(91, [(63, 65), (13, 15), (13, 15)]), (7, [(5, 5), (1, 1), (1, 1)])])
def test_seventy_fifteen_fifteen_partitions_keep_actors_apart_and_differ_by_seed(speakers, sizes):
    labels, groups, tested = np.arange(speakers * 12) % 6, np.arange(speakers * 12) // 12, set()
    for seed in range(3):
        found = split(labels, groups, seed=seed, shares=(0.7, 0.15, 0.15))
        actors = [frozenset(groups[rows]) for rows in (found.train, found.validation, found.test)]
        assert sum(map(len, actors)) == len(frozenset.union(*actors)) == speakers
        assert all(fewest <= len(part) <= most for part, (fewest, most) in zip(actors, sizes, strict=True))
        tested.add(actors[2])
    assert len(tested) > 1


@pytest.mark.parametrize("speakers", [10, 40])
def test_speakers_of_unequal_size_get_another_test_part_for_each_seed(speakers):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(speakers), rng.integers(90, 130, speakers))
    labels = rng.integers(4, size=len(groups))
    parts = [split(labels, groups, seed=seed).test for seed in range(5)]
    # Where ties change the piles too, two seeds may meet by chance.
    assert len({part.tobytes() for part in parts}) >= (5 if speakers == 10 else 4)
    assert all(0.17 < len(part) / len(groups) < 0.23 for part in parts)
