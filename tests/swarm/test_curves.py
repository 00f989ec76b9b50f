"""What the guided swarm makes of learning curves."""

import json

import numpy as np
import pytest

from flocktune.orchestrator import Budget, Study
from flocktune.orchestrator.core.strategies.curves import CurveModel
from flocktune.search_spaces import Choice, Integer, Space, Uniform
from tests.swarm.driving import drive

SPACE = Space({"x": Uniform(0, 1), "y": Uniform(0, 1)})


def test_a_slow_starter_is_expected_to_catch_up():
    rng = np.random.default_rng(0)
    inputs, early = rng.random((120, 2)), rng.normal(size=120)
    table = np.column_stack([early, early + inputs[:, 0], early + 2 * inputs[:, 0]])
    table[early < 0, 1:] = np.nan  # stopped
    ends = CurveModel(inputs, table).ends(np.array([[0.1, 0.5], [0.9, 0.5]] * 2), np.array([0, 0, 2, 2]), np.ones(4))[0]
    assert ends == pytest.approx([1.2, 2.8, 1, 1], abs=0.2)


def play(study, steps, epochs):
    """Four jobs in turn, one step each. `steps` has those of the jobs in flight."""
    for _ in range(epochs):
        while len(steps) < 4:
            steps[study.ask()] = 0
        job = next(iter(steps))
        step = steps.pop(job) + 1
        score = -((job.params["x"] - 0.8) ** 2) - (job.params["y"] - 0.1) ** 2 - 3 / step + job.fold / 50
        if study.report(job, step, score) and step < 9:
            steps[job] = step
        else:
            study.tell(job, score)
        assert all(each.scores for each in study.ranking(2))


@pytest.mark.parametrize("folds", [1, 2])
def test_it_finds_the_optimum_and_a_replay_with_jobs_in_flight_is_exact(folds):
    whole = Study(SPACE, folds=folds, max_steps=9, on_record=(records := []).append)
    steps, cuts = {}, []
    for _ in range(5):
        play(whole, steps, 67)
        cuts.append((json.dumps(records), dict(steps)))
    assert list(whole.best.params.values()) == pytest.approx([0.8, 0.1], abs=0.05)
    for done, (stored, in_flight) in enumerate(cuts[:-1], 1):
        again = Study(SPACE, folds=folds, max_steps=9, records=json.loads(stored))
        assert {again.ask() for _ in in_flight} == set(in_flight)
        play(again, in_flight, 67 * (5 - done))
        assert again.history.evaluations == whole.history.evaluations


@pytest.mark.parametrize("score", [0.0, -1e300])
def test_flat_curves_and_penalties_break_nothing(score):
    study = Study(SPACE, max_steps=9)
    for number in range(45):
        job, value = study.ask(), score * (number % 2)
        last = next((step for step in range(1, 10 - number % 8) if not study.report(job, step, value)), None)
        study.tell(job, value)
        assert last is None or value < 0
    assert study.best.score == 0


def train_all(study, score_at, steps=27):
    for job in iter(study.ask, None):
        step = next(
            (each for each in range(1, steps) if not study.report(job, each, score_at(job.params, each))), steps
        )
        study.tell(job, score_at(job.params, step))
    return study


@pytest.mark.parametrize(("seed", "constraints"), [(0, None), (1, None), (2, None), (3, {"score": {"max": 5}})])
def test_the_slowest_starter_wins_if_it_ends_best(seed, constraints):
    def score_at(params, step):
        end, delay = (0.9, 8) if params["optimizer"] == "sgd" else (0.75, 1)
        return end * -np.expm1(-step / delay) - (params["x"] - 0.3) ** 2 / 5

    space = {"x": Uniform(0, 1), "optimizer": Choice(["sgd", "adam", "lion"])}
    study = train_all(Study(space, seed=seed, constraints=constraints, max_steps=27, budget=Budget(70)), score_at)
    assert study.best.params["optimizer"] == "sgd"
    assert sum(each.steps for each in study.history.evaluations) < 0.5 * 70 * 27


def test_a_stopped_setting_is_trained_again_once_the_leader_has_fallen_back():
    def score_at(params, step):
        return params["kind"] / 10 if step < 27 or params["kind"] < 5 else -1.0

    points = [{"kind": kind} for kind in (5, 4, 0, 1, 2, 3)]
    study = Study({"kind": Integer(0, 5)}, max_steps=27, points=points)
    first, *others = iter(study.ask, None)
    for step in range(1, 27):
        study.report(first, step, 0.5)
    for job in others:
        assert not study.report(job, 1, score_at(job.params, 1))
        study.tell(job, score_at(job.params, 1))
    study.tell(first, -1.0)
    train_all(study, score_at)
    assert (study.best.params, study.best.revives, study.best.stopped) == ({"kind": 4}, 1, False)


def test_a_setting_that_something_else_keeps_stopping_is_tried_again_once():
    study = Study({"kind": Integer(0, 3)}, max_steps=27, budget=Budget(50))
    for job in iter(study.ask, None):
        study.report(job, 1, job.params["kind"])
        study.stop(job)
        study.tell(job, job.params["kind"])
    assert len(study.history.evaluations) == 5
    assert all(each.stopped for each in study.history.evaluations)


def test_a_revival_leaves_the_last_folds_to_the_leader():
    def report_all(job):
        scores = (job.params["kind"] / 10 + step * (job.params["kind"] % 2) / 50 for step in range(1, 10))
        return next((score for step, score in enumerate(scores, 1) if not study.report(job, step, score) or step == 9))

    for seed in range(8):
        study = Study({"kind": Integer(0, 7)}, folds=3, seed=seed, max_steps=9, budget=Budget(max_folds=14))
        assert drive(study, report_all, in_flight=3).best.has_whole_scores(3)


def test_a_job_that_the_caller_stops_before_the_first_rung_still_steers():
    study = Study(SPACE, max_steps=100, stops=False, budget=Budget(35))
    for job in iter(study.ask, None):
        assert study.report(job, 1, -abs(job.params["x"] - 0.9))
        study.stop(job)
        study.tell(job, -abs(job.params["x"] - 0.9))
    assert np.median([each.params["x"] for each in study.history.evaluations[20:]]) == pytest.approx(0.9, abs=0.05)
    assert not study.history.revived
