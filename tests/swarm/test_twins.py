"""Seeded trainings that give the same curve for different parameters."""

import json
from collections import Counter

import pytest

from flocktune.orchestrator import Budget, Study
from tests.swarm.test_curves import SPACE, train_all


def rounded(params, step):
    return -abs(round(4 * params["x"]) - 3) - abs(round(4 * params["y"]) - 1) - 1 / step


def whole(study):
    return [each for each in study.history.evaluations if each.scores and not each.stopped]


@pytest.mark.parametrize("seed", range(3))
def test_the_leaders_curve_is_not_trained_again_and_again(seed):
    study = train_all(Study(SPACE, seed=seed, max_steps=50, budget=Budget(100)), rounded, 50)
    assert study.best.score == -1 / 50
    assert Counter(each.score for each in whole(study))[study.best.score] <= 4


def train_together(study, score_at, workers):
    steps = {}
    while True:
        while len(steps) < workers and (job := study.ask()):
            steps[job] = 0
        if not steps:
            return study
        step = steps.pop(job := next(iter(steps))) + 1
        if study.report(job, step, score := score_at(job.params, step)) and step < 50:
            steps[job] = step
        else:
            study.tell(job, score)


@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("seed", range(3))
def test_a_parameter_that_acts_only_after_the_last_rung_is_still_tuned(seed, workers):
    def score_at(params, step):
        return -1 / step - (step > 30) * abs(params["x"] - 0.9)

    study = train_together(Study(SPACE, seed=seed, max_steps=50, budget=Budget(50)), score_at, workers)
    assert study.best.params["x"] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_late_gain_in_a_part_of_the_space_is_found(seed):
    def score_at(params, step):
        return -1 / step + (step > 30 and params["x"] > 0.8)

    assert train_all(Study(SPACE, seed=seed, max_steps=50, budget=Budget(50)), score_at, 50).best.params["x"] > 0.8


def test_the_twin_of_a_job_that_failed_goes_on():
    points = [{"x": x, "y": 0.5} for x in (0.1, 0.11, 0.12, 0.9, 0.91)]
    study, went_on = Study(SPACE, max_steps=50, points=points), []
    for _ in points:
        job = study.ask()
        went_on.append(all(study.report(job, step, round(job.params["x"]) - 1 / step) for step in range(1, 50)))
        study.tell(job, float("nan") if job.params["x"] == 0.9 else round(job.params["x"]))
    assert went_on == [True, True, False, True, True]


def test_a_twin_may_be_the_one_that_keeps_a_constraint():
    study = Study(SPACE, max_steps=50, constraints={"size": {"max": 0.1}}, budget=Budget(30))
    for job in iter(study.ask, None):
        assert all(study.report(job, step, -1 / step) for step in range(1, 50))
        study.tell(job, {"score": 0.0, "size": job.params["x"]})
    assert study.best.params["x"] <= 0.1


def test_a_rebuilt_study_knows_its_twins():
    unbroken = train_all(Study(SPACE, max_steps=50, budget=Budget(70), on_record=(records := []).append), rounded, 50)
    for cut in [place + 1 for place, each in enumerate(records) if each["kind"] == "tell"][25::15]:
        rebuilt = Study(SPACE, max_steps=50, budget=Budget(70), records=json.loads(json.dumps(records[:cut])))
        assert train_all(rebuilt, rounded, 50).history.evaluations == unbroken.history.evaluations
