"""`Study.report`: which jobs stop, and what a stop means for the rest of the study."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flocktune.orchestrator import Budget, Study
from flocktune.orchestrator.core.halving import rungs_for
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Uniform

SPACE = {"x": Uniform(0, 1)}


def loss(job, step):
    """It rises with the step, so that a stopped job's score looks better than any whole one."""
    return (job.params["x"] - 0.3) ** 2 + step + job.fold / 10


def train(study, job, steps=9):
    step = next((each for each in range(1, steps + 1) if not study.report(job, each, loss(job, each))), steps)
    study.tell(job, loss(job, step))
    return step


def test_rungs():
    assert [rungs_for(each) for each in (None, 1, 2, 9, 50)] == [(), (), (1,), (1, 3), (2, 6, 17)]


@settings(max_examples=12)
@given(st.sampled_from([*STRATEGIES]), st.integers(1, 3), st.integers(0, 99))
def test_a_stopped_evaluation_never_ranks_and_a_replay_goes_on_alike(strategy, folds, seed):
    def study(**options):
        return Study(SPACE, "min", folds, seed, strategy, max_steps=9, budget=Budget(35), **options)

    whole = study(on_record=(records := []).append)
    steps = [train(whole, job) for job in iter(whole.ask, None)]
    stopped = [each for each in whole.history.evaluations if each.stopped]
    assert stopped and set(steps) <= {1, 3, 9}
    assert not any(each.stopped for each in whole.ranking(100))
    assert whole.best.has_whole_scores(folds)
    again = study(records=json.loads(json.dumps(records[: len(records) // 2])))
    for job in iter(again.ask, None):
        train(again, job)
    assert [each.scores for each in again.history.evaluations] == [each.scores for each in whole.history.evaluations]


def asked(count, **options):
    study = Study(SPACE, strategy="random", **{"max_steps": 9} | options)
    return study, [study.ask() for _ in range(count)]


def test_the_best_third_goes_on_and_ties_do_too():
    study, jobs = asked(7)
    assert [study.report(job, 1, score) for job, score in zip(jobs, (5, 4, 6, 5.5, 5.5, 1, 5), strict=True)] == [
        *(True, False, True, True, True, False, False)
    ]


def test_nothing_stops_without_max_steps_or_behind_a_job_that_failed():
    study, jobs = asked(2, max_steps=None)
    assert all(study.report(job, 1, score) for job, score in zip(jobs, (5, 1), strict=True))
    study, jobs = asked(2)
    study.report(jobs[0], 1, 5)
    study.fail(jobs[0], "diverged", retry=False)
    assert study.report(jobs[1], 1, 1)


def test_a_job_that_ignores_its_stop_counts_only_if_it_reaches_the_end():
    study, [first, late, whole] = asked(3)
    study.report(first, 1, 5)
    for job, last in ((late, 4), (whole, 9)):
        assert [study.report(job, step, 1) for step in range(1, last + 1)][:4] == [False] * 4
        study.tell(job, 9)
    assert [each.stopped for each in study.history.evaluations] == [False, True, False]


def test_a_job_that_starts_again_replaces_its_later_steps():
    study, [job] = asked(1, on_record=(records := []).append)
    for step, score in ((1, 1), (2, 2), (3, 3), (1, 1), (2, 2.5), (3, math.nan)):
        assert study.report(job, step, score)
    curve = study.history.evaluations[0].curves[0]
    assert ([each.get("score") for each in curve.values()], len(records)) == ([1, 2.5, None], 6)


def test_bad_steps_are_refused():
    study, [job] = asked(1)
    with pytest.raises(ValueError, match="step must be a whole number from 1 up, got 0"):
        study.report(job, 0, 1)
    with pytest.raises(ValueError, match="max_steps must be a whole number"):
        asked(1, max_steps=2.5)
