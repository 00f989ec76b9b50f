"""Finds duplicate rows, which would leak from the training rows into a held-out part.

Two rows are copies if they agree in every modality that both have, unless they could well agree by chance. Rows are
compared by hashes. Each hash has two halves, over the even and the odd features: how often single halves collide
tells how often whole rows would collide by chance.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.data.padding import without_zero_ends
from flocktune.trainer.data.splits import connected_components
from flocktune.trainer.data.table import FeatureTable, Modality, Rows

Hashes = NDArray[np.uint64]

UNKNOWN_LABEL = -1

_MOST_PATTERNS = 16  # combinations of present modalities; rows with a rarer one are matched by single modalities
_FEWEST_DISTINCT = 20
_TIMES_CHANCE = 10
_MOST_HALF_COLLISIONS = 0.25
_FEWEST_REPEATS = 10
# A value is common if this many rows hold it, and their labels agree little more than any rows' do, by Cohen's kappa.
_COMMON_ROWS, _COMMON_KAPPA = 6, 0.25
_FEWEST_COMMON_VALUES = 5  # with this many, a modality is a small vocabulary, and its repeats are no copies
# Rows that share one modality and differ in another are augmented copies if their labels agree by this kappa,
_LEAST_KAPPA = 0.9
# and if a shared value has at most this many rows on average. More suggests a script that several people read.
# Augmented clips have their original's speaker, so where there are groups, those keep them together already.
_MOST_RECURRENCES, _MOST_RECURRENCES_IN_GROUPS = 10, 1.5

# For near copies.
_FEWEST_FEATURES = 4
_PROJECTIONS = 8
_SCALING_ROWS = 256
# In standard deviations: copies lie within the first distance, and no other row within the second.
_NEAR, _ISOLATED = 0.02, 0.12
_MOST_IN_A_SET = 32
_NEAR_TIMES_CHANCE = 5


def find_copies(table: FeatureTable, labels: Rows, grouped: bool) -> Rows:
    """For each row, the number of the first row of its set of copies; its own if it has none.

    `labels` may hold UNKNOWN_LABEL, for rows whose label must not be read.
    """
    hashes = np.array([_hash_rows(modality) for modality in table])  # [modalities, rows, halves]
    whole, count = hashes.sum(axis=2, dtype=np.uint64), len(labels)
    counts = np.bincount(labels[labels != UNKNOWN_LABEL])
    chance = np.square(counts / counts.sum()).sum()  # that two rows have the same label
    most_recurrences = _MOST_RECURRENCES_IN_GROUPS if grouped else _MOST_RECURRENCES
    pairs = [np.tile(np.arange(count), (2, 1))]
    for compared in _comparisons(whole != 0):
        rows = np.flatnonzero(whole[compared].all(axis=0))
        # One feature to a modality leaves its second half empty, so alternate modalities swap their halves.
        swapped = [np.roll(hashes[index, rows], place, axis=1) for place, index in enumerate(compared)]
        halves = np.sum(swapped, axis=0, dtype=np.uint64)
        _, firsts, sets, sizes = np.unique(
            halves.sum(axis=1), return_index=True, return_inverse=True, return_counts=True
        )
        if not _repeats_beyond_chance(halves[firsts], sizes):
            continue
        known, agreement = _label_agreement(labels[rows], sets, len(sizes))
        # Such as the features of silence, or of a sentence that every actor says in every way.
        common = (known >= _COMMON_ROWS) & (agreement - chance < _COMMON_KAPPA * (1 - chance))
        if common.sum() >= max(_FEWEST_COMMON_VALUES, (known >= _COMMON_ROWS).sum() / 2):
            continue
        repeats = np.maximum(known - 1, 0) * ~common
        if grouped and _kappa(agreement, repeats, chance) < _COMMON_KAPPA:
            continue  # they give no label away, and parting the groups that share them would cost rows
        differing = _differ_elsewhere(whole[:, rows], sets, len(sizes))
        kappa = _kappa(agreement, repeats * differing, chance)
        augmented = kappa > _LEAST_KAPPA and len(rows) <= most_recurrences * len(sizes)
        linked = (~common & (~differing | augmented))[sets]
        pairs.append(np.stack([rows[linked], rows[firsts[sets]][linked]]))
    return connected_components(np.concatenate(pairs, axis=1), count)


def _hash_rows(modality: Modality) -> Hashes:
    """[rows, 2]: hashes of two halves of each row's values. Both are 0 where it is missing or all zeros.

    Rows that differ only by rounding get the same.
    """
    modality = without_zero_ends(modality)
    lengths = modality.lengths()
    ends, (frames, steps) = np.cumsum(lengths), modality.frames_of(np.arange(len(lengths)))
    hashes = modality.frame_hashes()[frames]
    weights = np.random.default_rng(list(modality.shape.name.encode())).integers(
        2**64, size=steps.max(initial=0) + 1, dtype=np.uint64
    )
    hashes *= weights[steps, None] | np.uint64(1)
    hashes[steps % 2 == 1] = hashes[steps % 2 == 1, ::-1]
    totals = np.concatenate([np.zeros((1, 2), np.uint64), hashes.cumsum(axis=0)])
    row_hashes: Hashes = totals[ends] - totals[ends - lengths]
    present = np.flatnonzero(lengths)
    _, firsts, sets = np.unique(row_hashes[present].sum(axis=1), return_index=True, return_inverse=True)
    distinct = present[firsts]
    row_hashes[present] = row_hashes[distinct[_near_copies(modality, distinct)][sets]]
    return row_hashes


def _comparisons(present: NDArray[np.bool_]) -> Iterator[list[int]]:
    """Sets of modalities: each alone, then those that rows commonly have together."""
    bits = np.arange(len(present))
    yield from ([index] for index in bits.tolist())
    counts = np.bincount((1 << bits) @ present)
    for pattern in np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]:
        if counts[pattern] and len(compared := np.flatnonzero(pattern >> bits & 1)) > 1:
            yield compared.tolist()


def _repeats_beyond_chance(halves: Hashes, sizes: Rows) -> bool:
    """`halves` are those of the distinct values, and `sizes` say how many rows hold each."""
    distinct, repeated = len(sizes), int((sizes > 1).sum())
    if not repeated or distinct < _FEWEST_DISTINCT:
        return False  # such as a corpus's dozen sentences
    if not halves.any(axis=0).all():
        return False  # a single number
    # Features of few values, such as counts and categories, agree in halves far more often than in full.
    uniques = (np.unique(half, return_inverse=True, return_counts=True) for half in halves.T)
    first, second = (counts[places] - 1 for _, places, counts in uniques)  # how many others have the same half
    colliding = ((first > 0) & (second > 0))[sizes > 1].mean()
    # Were the halves independent, this many pairs would agree in both.
    expected = float(first.sum()) * float(second.sum()) / (2 * distinct * (distinct - 1))
    return bool(colliding < _MOST_HALF_COLLISIONS and repeated > _TIMES_CHANCE * expected)


def _differ_elsewhere(row_hashes: Hashes, sets: Rows, count: int) -> NDArray[np.bool_]:
    """For each set, whether two of its rows hold different values of a modality."""
    differing = np.zeros(count, bool)
    for own in row_hashes:
        highest = np.zeros(count, np.uint64)
        np.maximum.at(highest, sets, own)
        differing[sets[(own != 0) & (own != highest[sets])]] = True
    return differing


def _label_agreement(labels: Rows, sets: Rows, count: int) -> tuple[Rows, NDArray[np.float64]]:
    """For each set, how many of its labels are known, and the share of their pairs that agree."""
    known = labels != UNKNOWN_LABEL
    classes = max(int(labels.max()) + 1, 1)
    cells, alike = np.unique(sets[known] * classes + labels[known], return_counts=True)
    sizes = np.bincount(sets[known], minlength=count)
    return sizes, np.bincount(cells // classes, alike * (alike - 1), count) / np.maximum(sizes * (sizes - 1), 1)


def _kappa(agreement: NDArray[np.float64], repeats: Rows, chance: float) -> float:
    """Cohen's kappa of the labels within sets, each set weighted by its `repeats`. NaN if there are too few."""
    if repeats.sum() < _FEWEST_REPEATS or chance ** repeats.sum() > 1e-3:
        return np.nan
    return float((np.average(agreement, weights=repeats) - chance) / (1 - chance))


def _near_copies(modality: Modality, rows: Rows) -> Rows:
    """Finds rows that differ only by rounding or faint noise, as when one clip was extracted twice.

    For each of `rows`, which all differ, it gives the index among them of the first row of its set.
    """
    from scipy.spatial import KDTree  # `predict` imports this module, and seldom needs scipy

    places = np.arange(len(rows))
    if modality.shape.features < _FEWEST_FEATURES or len(rows) <= _MOST_IN_A_SET:
        return places
    tree = KDTree(projections := _random_projections(modality, rows))
    nearest = tree.query(projections, [2], distance_upper_bound=_ISOLATED)[0][:, 0]
    close = places[nearest <= _NEAR]
    distances, others = tree.query(projections[close], range(1, _MOST_IN_A_SET + 2), distance_upper_bound=_ISOLATED)
    apart = np.isinf(distances[:, -1]) & ((distances <= 2 * _NEAR) | np.isinf(distances)).all(axis=1)
    # Where rows crowd, as in saturated probabilities or tight clusters, a few sets stand apart by chance.
    sets = (1 / np.isfinite(distances[apart]).sum(axis=1)).sum()
    if _NEAR_TIMES_CHANCE * sets < np.isfinite(nearest).sum() - apart.sum():
        return places
    owners, ranks = np.nonzero(np.isfinite(distances) & apart[:, None])
    return connected_components(np.stack([close[owners], others[owners, ranks]]), len(rows))


def _random_projections(modality: Modality, rows: Rows) -> NDArray[np.float64]:
    """They roughly keep the root mean square distance between standardized rows."""
    source, features = np.random.default_rng(0), modality.shape.features
    sample = np.nan_to_num(modality.values[modality.offsets[source.choice(rows, _SCALING_ROWS)]])
    deviations = sample.std(axis=0, dtype=float)
    deviations[deviations == 0] = deviations.max() or 1
    weights = source.normal(size=(features, _PROJECTIONS)) / deviations[:, None] / np.sqrt(features * _PROJECTIONS)
    projected = np.concatenate([np.nan_to_num(block) @ weights for block in modality.blocks()])
    frames, steps = modality.frames_of(rows)
    signed = projected[frames] * source.choice([-1, 1], (steps.max() + 1, _PROJECTIONS))[steps]
    lengths = modality.lengths()[rows, None]
    return np.hstack([np.add.reduceat(signed, np.flatnonzero(steps == 0)) / np.sqrt(lengths), lengths])
