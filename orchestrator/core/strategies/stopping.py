"""Which of the guided swarm's jobs go on at a rung, and which stopped settings get another training."""

import math

import numpy as np
from numpy.typing import NDArray

from flocktune.orchestrator.core.records import StepRecord
from flocktune.orchestrator.core.strategies.curve_observations import CurveObservations

SHARES = (0.15, 0.1, 0.05)  # by rung, of the jobs that reach it, those with the best expected ends go on
HOPE = 1.5  # if they are within this many deviations of the leader's end
LAST_HOPE = 2.5  # the same for another training, once every setting has been tried
SECOND_CHANCES = 0.12  # the share of the steps that goes to stopped settings
SPARE_CHANCES = 0.5  # and so much more while every new setting is a twin
HEAD_START = 4  # whole trainings before any does


def should_stop(seen: CurveObservations, report: StepRecord, twins: list[int]) -> bool:
    """By where the job is expected to end, against the others of its fold but `twins`. The report has a score."""
    seen.update()
    number, fold, rung = report["evaluation"], report["fold"], seen.problem.rungs.index(report["step"])
    others = (seen.scored[:, 1] == fold) & (seen.scored[:, 0] != number) & seen.usable[seen.scored[:, 0]]
    latest, peers = seen.latest(len(seen.scored)), others & (seen.rungs == rung) & ~np.isin(seen.scored[:, 0], twins)
    rivals = latest[others[latest] & _may_win(seen)[seen.scored[latest, 0]]]
    is_beaten = (seen.reported[others & (seen.rungs <= rung)] > seen.problem.sign * report["score"]).any()
    if not (len(rivals) and is_beaten):
        return False  # whatever the model says, the best score that any job has had by this step goes on
    is_revived = seen.history.evaluations[number].revives is not None
    if is_revived and _may_catch_up(seen, report, seen.reported[rivals].max()):
        return False
    end, deviation = seen.expect(number, report["step"], report["score"])
    gap = seen.scores[rivals].max() - end
    is_outranked = (seen.scores[peers] > end).sum() >= math.ceil((peers.sum() + 1) * SHARES[rung])
    return bool(gap > HOPE * deviation or (gap > 0 and is_outranked))


def worth_reviving(
    seen: CurveObservations, hope: float, passed_over: list[int], twin_share: float
) -> tuple[int, int] | None:
    """A stopped job, as evaluation and fold, that is now expected to end within `hope` deviations of its fold's leader.

    Failing that, a small share of all steps goes to the one whose end is least certain, since the model would
    otherwise never learn how slow starters end. While new settings are twins, a larger share goes to near misses.
    """
    seen.update()
    problem, evaluations, revived = seen.problem, seen.history.evaluations, seen.history.revived
    latest = seen.latest(len(seen.scored))
    numbers, folds = seen.scored[latest].T
    again = [evaluations[later] for later in revived.values()]
    if any(each.stopped and each.steps <= evaluations[each.revives or 0].steps for each in again):
        return None  # something else is stopping the jobs, and would again
    waiting = seen.usable[numbers] & seen.stopped[numbers] & (seen.rungs[latest] < len(problem.rungs))
    if not len(rows := latest[waiting & ~np.isin(numbers, [*revived, *passed_over])]):
        return None
    going, leaders = _may_win(seen)[numbers], np.full(problem.folds, -np.inf)
    np.maximum.at(leaders, folds[going], seen.scores[latest[going]])
    leads = seen.scores[rows] + hope * seen.deviations[rows] - leaders[seen.scored[rows, 1]]
    if leads.max() == np.inf and any(each.pending for each in again):
        return None  # one at a time, while a fold has no leader
    if leads.max() <= 0:
        steps = np.array([*problem.rungs, whole := problem.max_steps or 0])[seen.rungs[latest]].sum()
        spent = sum(whole if each.pending else each.steps for each in again)
        if spent >= (SECOND_CHANCES + SPARE_CHANCES * twin_share) * (steps - HEAD_START * whole):
            return None
        leads = seen.deviations[rows] + (seen.scores[rows] if twin_share else 0)
    number, fold = seen.scored[rows[leads.argmax()]].tolist()
    return number, fold


def _may_win(seen: CurveObservations) -> NDArray[np.bool_]:
    """By evaluation. Whether one keeps the constraints is known only once a job of it has ended."""
    may_win: NDArray[np.bool_] = seen.usable & ~seen.stopped
    return may_win & seen.feasible if seen.problem.goals.constraints else may_win


def _may_catch_up(seen: CurveObservations, report: StepRecord, best: float) -> bool:
    """Whether the job would reach `best` if it kept the pace of the last third of its steps."""
    curve, step = seen.history.evaluations[report["evaluation"]].curves.get(report["fold"], {}), report["step"]
    earlier = [each for each in curve.values() if each["step"] <= 2 * step / 3 and "score" in each]
    if not earlier:
        return True
    now, then = seen.problem.sign * report["score"], seen.problem.sign * earlier[-1]["score"]
    return now + (now - then) / (step - earlier[-1]["step"]) * ((seen.problem.max_steps or 0) - step) > best
