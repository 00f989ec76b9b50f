"""Which jobs are stopped early: asynchronous successive halving (Li et al., 2020), in its stopping variant."""

import math

from flocktune.orchestrator.core.goals import Goals, dominates
from flocktune.orchestrator.core.history import History
from flocktune.orchestrator.core.records import Metrics, StepRecord

MAX_STEPS = 10**9
EXTRA_REPORTS = 1  # past max_steps, such as a closing one; the next ends a loop that has no end of its own
_REDUCTION = 3  # one job in so many passes a rung
_RUNGS = 3


def rungs_for(max_steps: int | None) -> tuple[int, ...]:
    """The steps at which jobs are compared: 2, 6 and 17 of 50."""
    last = max_steps or 0
    return tuple(sorted({math.ceil(last / _REDUCTION**level) for level in range(1, _RUNGS + 1)} - {last}))


def is_hopeless(history: History, goals: Goals, report: StepRecord) -> bool:
    """Whether this report at a rung is outside the best third of its fold's, and behind one that can still win.

    With several objectives, only a job that dominates it is ahead of it. With constraints, only one that keeps them.
    """
    evaluation, fold = history.evaluations[report["evaluation"]], report["fold"]
    if evaluation.has_a_whole_fold:
        return False  # it has shown its worth on another fold
    if "score" not in report:
        return True  # it has diverged
    if not goals.objectives.keys() <= (values := _values(goals, report)).keys():
        return False  # it may yet lead on an objective that it doesn't report
    peers = [
        (each, _values(goals, reached))
        for each in history.evaluations
        if (reached := each.curves.get(fold, {}).get(report["step"])) and "score" in reached
        if each is not evaluation and not each.failed
    ]
    own = goals.gains(values)
    ahead = [
        each.stopped
        for each, theirs in peers
        if dominates(goals.gains(theirs), own) and not goals.broken(theirs | each.metrics.get(fold, {}))
    ]
    return len(ahead) >= math.ceil((len(peers) + 1) / _REDUCTION) and not all(ahead)


def _values(goals: Goals, report: StepRecord) -> Metrics:
    return {**report["metrics"], goals.first: report["score"]}
