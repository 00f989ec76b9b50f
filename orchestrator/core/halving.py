"""Which jobs are stopped early: asynchronous successive halving (Li et al., 2020), in its stopping variant."""

import math

from flocktune.orchestrator.core.history import History

MAX_STEPS = 10**9
EXTRA_REPORTS = 1  # past max_steps, such as a closing one; the next ends a loop that has no end of its own
_REDUCTION = 3  # one job in so many passes a rung
_RUNGS = 3


def rungs_for(max_steps: int | None) -> tuple[int, ...]:
    """The steps at which jobs are compared: 2, 6 and 17 of 50."""
    last = max_steps or 0
    return tuple(sorted({math.ceil(last / _REDUCTION**level) for level in range(1, _RUNGS + 1)} - {last}))


def is_hopeless(history: History, sign: int, number: int, fold: int, step: int, score: float) -> bool:
    """Whether this score at a rung is outside the best third of its fold's, and behind one that can still win."""
    evaluation = history.evaluations[number]
    if evaluation.scores.keys() - evaluation.stopped_folds:
        return False  # it has shown its worth on another fold
    if not math.isfinite(score):
        return True
    peers = [
        (sign * reached["score"], each.stopped)
        for each in history.evaluations
        if (reached := each.curves.get(fold, {}).get(step)) and "score" in reached
        if each is not evaluation and not each.failed
    ]
    better = [stopped for value, stopped in peers if value > sign * score]
    return len(better) >= math.ceil((len(peers) + 1) / _REDUCTION) and not all(better)
