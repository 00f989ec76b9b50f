"""How many folds a method needs for the quality that a peer has at a budget.

A loss is any measure of quality where lower is better. Losses come as arrays: a row for each run, and a column for
each checkpoint. Row i of every method is the same task and seed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flocktune.search_spaces.parameters import Array

RESAMPLES = 1000


@dataclass(frozen=True)
class Comparison:
    peer: str
    ratio: float
    resampled: Array  # the ratio again for each resampling of the runs
    reached: bool  # if not, the ratio counts every fold that was run, and is a lower bound
    runs_short: int  # runs that were at no checkpoint as good as the peer's run on the same task
    runs: int


def folds_to_reach(checkpoints: Sequence[int], curves: Array, targets: Array) -> Array:
    """The folds for which each curve, interpolated, is worse than its target.

    For a curve that only falls this is where it crosses. One that dips and comes back is charged for coming back.
    """
    gaps = curves - targets[..., None]
    worse, size = np.maximum(gaps, 0), np.abs(gaps)
    shares = (worse[..., :-1] + worse[..., 1:]) / np.maximum(size[..., :-1] + size[..., 1:], 1e-300)
    return np.array(checkpoints[0] + shares @ np.diff(checkpoints))


def compare(
    checkpoints: Sequence[int], losses: Array, peers: Mapping[str, Array], budget: int, rng: np.random.Generator
) -> Comparison:
    """Against whichever of `peers` is hardest to match at `budget`. Those that stop short of it are left out.

    A peer with fewer rows than `losses` is compared on the rows that it has.
    """
    column = list(checkpoints).index(budget)
    # The first row weighs all runs alike. Each other row is a Bayesian bootstrap, in which another peer may be best.
    weights = np.vstack([np.ones(len(losses)), rng.exponential(size=(RESAMPLES, len(losses)))])
    each = [
        _against(name, peer[:, column], checkpoints, losses[: len(peer)], weights[:, : len(peer)], budget)
        for name, peer in peers.items()
        if peer.shape[1] > column
    ]
    hardest = max(each, key=lambda comparison: comparison.ratio)
    return replace(hardest, resampled=np.max([comparison.resampled for comparison in each], axis=0))


def _against(
    peer: str, finals: Array, checkpoints: Sequence[int], losses: Array, weights: Array, budget: int
) -> Comparison:
    weights = weights / weights.sum(axis=1, keepdims=True)
    targets, curves = weights @ finals, weights @ losses
    ratios = folds_to_reach(checkpoints, curves, targets) / budget
    runs_short = int(np.sum(losses.min(axis=1) > finals))
    return Comparison(peer, float(ratios[0]), ratios[1:], bool(curves[0, -1] <= targets[0]), runs_short, len(losses))


def pool(comparisons: Sequence[Comparison]) -> Comparison:
    """The geometric mean over families."""
    return Comparison(
        peer=", ".join(sorted({each.peer for each in comparisons})),
        ratio=float(np.exp(np.mean(np.log([each.ratio for each in comparisons])))),
        resampled=np.exp(np.mean(np.log([each.resampled for each in comparisons]), axis=0)),
        reached=all(each.reached for each in comparisons),
        runs_short=sum(each.runs_short for each in comparisons),
        runs=sum(each.runs for each in comparisons),
    )


def describe(comparison: Comparison) -> str:
    """The ratio and its 95% interval."""
    low, high = np.quantile(comparison.resampled, [0.025, 0.975])
    return f"{'' if comparison.reached else '≥ '}{comparison.ratio:.2f} ({low:.2f}–{high:.2f})"
