"""A copy of the label is told by its content, and a feature that is only strong is not taken for one."""

import numpy as np
import pytest

from flocktune.trainer.data.columns import SettingError
from tests.trainer.helpers import dataset_from

RNG, COUNT = np.random.default_rng(0), 240
LABELS, SCORES = RNG.integers(4, size=COUNT), RNG.normal(size=COUNT)
NOISE = RNG.normal(size=(COUNT, 12))
VOTES = np.array([RNG.multinomial(4, [0.25] * 4) for _ in LABELS]) + 5 * np.eye(4)[LABELS]
RATINGS = RNG.choice([-3, -2.4, -2, -1.6, -1, -0.6, 0.6, 1, 1.4, 2, 2.2, 3], COUNT)


def inside(values):
    return np.column_stack([NOISE[:, :5], values, NOISE[:, 5:]])


def read(folder, labels, values, **settings):
    cells = values if isinstance(values, list) else np.asarray(values, float).reshape(COUNT, -1).tolist()
    return dataset_from(folder, {"label": labels, "a": NOISE.tolist(), "x": cells}, **settings)


COPIES = {
    "the number": (LABELS, LABELS),
    "another order": (LABELS, np.array([0.3, -7, 2, 1e6])[LABELS]),
    "one-hot": (LABELS, np.eye(4)[LABELS]),
    "smoothed one-hot": (LABELS, np.eye(4)[LABELS] * 0.9 + 0.025),
    "an embedding of its name": (LABELS, NOISE[LABELS]),
    "inside a vector": (LABELS, inside(LABELS)),
    "one-hot inside a vector": (LABELS, inside(np.eye(4)[LABELS])),
    "coarser": (LABELS, inside(LABELS // 2)),
    "finer": (LABELS, inside(LABELS + 4 * (SCORES > 0))),
    "a few corrected": (LABELS, np.where(np.arange(COUNT) % 120, LABELS, 3 - LABELS)),
    "often missing": (LABELS, np.where(SCORES > 0, LABELS, np.nan)),
    "in every frame": (
        LABELS,
        [[[float(label), each] for each in row[:3]] for label, row in zip(LABELS, NOISE, strict=True)],
    ),
    "a score cut in two": (SCORES > 0, SCORES),
    "a score cut in its tail": (SCORES > 1.2, inside(-2 * SCORES)),
    "a score cut in five": (np.digitize(SCORES, [-1, -0.3, 0.3, 1]), inside(np.exp(SCORES))),
    "ratings without the neutral ones": (RATINGS > 0, RATINGS),
    "shares of votes": (LABELS, VOTES / 9),
    "the number with noise": (LABELS, LABELS + 0.05 * SCORES),
    "the number with noise, inside a vector": (LABELS, inside(LABELS + 0.01 * SCORES)),
    "one-hot with noise": (LABELS, np.eye(4)[LABELS] + 0.01 * NOISE[:, :4]),
    "an intensity for each class": (LABELS, np.eye(4)[LABELS] * np.exp(SCORES)[:, None]),
    "a score without its middle": (SCORES > 0, SCORES + 2 * np.sign(SCORES)),
    "a score, with a few labels corrected": ((SCORES > 0) ^ (np.arange(COUNT) % 80 == 0), SCORES),
    "beside strong features": (LABELS, np.column_stack([NOISE[:4][LABELS] * 20 + NOISE, LABELS])),
}
HONEST = {
    "clusters far apart": (LABELS, NOISE[:4][LABELS] * 20 + NOISE),
    "tight clusters": (LABELS, NOISE[:4][LABELS] + NOISE * 0.01),
    "the label shifts every feature": (LABELS % 2, NOISE + 5 * (LABELS % 2)[:, None]),
    "a feature for each class": (LABELS, 8 * np.eye(4)[LABELS] + NOISE[:, :4]),
    "one number that is nearly always right": (LABELS, 3.5 * LABELS + SCORES),
    "one feature of many, far apart": (LABELS, inside(10 * LABELS + SCORES)),
    "the sign of one feature among its like": (NOISE[:, 0] > 0, NOISE),
    "small whole numbers, far apart": (LABELS % 2, np.round(NOISE[:2][LABELS % 2] * 3 + NOISE / 2)),
    "bits that are each nearly always right": (
        LABELS % 2,
        (LABELS % 2)[:, None] ^ (np.random.default_rng(1).random((COUNT, 64)) < 0.04),
    ),
    "whole numbers, far apart": (LABELS, np.round(NOISE * 3 + 30 * LABELS[:, None])),
    "boxes that almost touch": (LABELS, RNG.random((COUNT, 8)) + 1.1 * LABELS[:, None]),
    "a linear rule": (NOISE[:, :3].sum(axis=1) > 0, NOISE),
    "a bit that is mostly right": (LABELS % 2, (LABELS % 2) ^ (RNG.random(COUNT) < 0.1)),
    "constant": (LABELS, inside(np.ones(COUNT))),
    "rare words": (LABELS, RNG.random((COUNT, 3000)) < 0.02),
}


@pytest.mark.parametrize("case", COPIES)
def test_a_copy_is_refused_even_when_named(case, tmp_path):
    with pytest.raises(SettingError, match="column 'x' holds") as caught:
        read(tmp_path, *COPIES[case], modalities=("a", "x"))
    assert list(caught.value.copies) == ["x"]


@pytest.mark.parametrize("case", HONEST)
def test_a_strong_feature_is_kept(case, tmp_path):
    assert read(tmp_path, *HONEST[case]).modalities == ("a", "x")


def test_the_message_says_where_the_copy_is_and_a_trusted_column_passes(tmp_path):
    with pytest.raises(SettingError, match=r"at index 5 of its vectors.*data\.trusted"):
        read(tmp_path, LABELS, inside(LABELS))
    assert read(tmp_path, LABELS, inside(LABELS), trusted=("X",)).modalities == ("a", "x")


def test_the_test_rows_have_no_say(tmp_path):
    parts = np.where(np.arange(COUNT) < 120, "test", "train")
    for copied, refused in (("train", True), ("test", False)):
        columns = {"label": LABELS, "split": parts, "x": np.where(parts == copied, LABELS, SCORES)[:, None].tolist()}
        if refused:
            with pytest.raises(SettingError, match="would read the answer"):
                dataset_from(tmp_path, columns, split="auto")
        else:
            assert dataset_from(tmp_path, columns, split="auto").modalities == ("x",)


def test_a_small_table_shows_no_sharp_edge_by_luck(tmp_path):
    labels = np.arange(44) % 2
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=(44, 8)) + 3 * labels[:, None] * np.eye(8)[0]
        assert dataset_from(tmp_path, {"label": labels, "x": values.tolist()}).modalities == ("x",)
