"""The winner is the best that the search knows."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Choice, Integer, Uniform
from tests.swarm.driving import drive

CUBE = {name: Uniform(0, 1) for name in "xyz"}


def bowl(params):
    return 0.78 - sum((value - 0.3) ** 2 for value in params.values()) / 2


@pytest.mark.parametrize("seed", range(10))
def test_unrelated_failures_do_not_cost_the_given_optimum_its_place(seed):
    def objective(job):
        return math.nan if job.evaluation in (2, 5, 11, 17) else bowl(job.params)

    study = Study(CUBE, seed=seed, budget=Budget(30), points=[dict.fromkeys(CUBE, 0.3)])
    assert drive(study, objective).best.number == 0


@pytest.mark.parametrize("seed", range(10))
def test_the_winner_of_a_whole_grid_is_its_best_point(seed):
    table = np.random.default_rng(seed).random((10, 6))
    study = Study({"row": Integer(0, 9), "column": Choice(range(6))}, seed=seed)
    assert drive(study, lambda job: table[job.params["row"], job.params["column"]]).best.score == table.max()


@pytest.mark.parametrize("folds", [1, 2, 5])
@pytest.mark.parametrize("standout", [0, 25])
@pytest.mark.parametrize("seed", range(3))
def test_a_setting_far_better_than_its_neighbours_wins_despite_noise(folds, standout, seed):
    def objective(job):
        noise = np.random.default_rng(job.seed).normal(0, 0.03)
        return (0.97 if job.evaluation == standout else bowl(job.params)) + 0.02 * job.fold + noise

    study = Study(CUBE, "max", folds, seed, budget=Budget(60), points=[{"x": 0.35, "y": 0.3, "z": 0.4}])
    assert drive(study, objective, in_flight=2).best.number == standout


@pytest.mark.parametrize("seed", range(6))
def test_a_users_far_better_point_wins_on_a_small_budget_of_folds(seed):
    def objective(job):
        return (1.0 if job.evaluation == 1 else bowl(job.params)) + np.random.default_rng(job.seed).normal(0, 0.02)

    points = [dict.fromkeys(CUBE, 0.5), {"x": 0.4, "y": 0.3, "z": 0.2}]
    assert drive(Study(CUBE, "max", 5, seed, budget=Budget(max_folds=50), points=points), objective).best.number == 1


def test_repeats_of_a_point_show_its_score_to_be_luck():
    def move(x, score, number):
        place = {"particle": number, "iteration": 0, "position": [x], "velocity": [0], "params": {"x": x}}
        yield {"kind": "move", "move": place, "fold": 0}
        yield {"kind": "tell", "evaluation": number, "fold": 0, "score": score, "metrics": {}}

    records = [record for n, (x, score) in enumerate([(1, 0.9), (0.5, 0.7), (1, 0.1)]) for record in move(x, score, n)]
    assert [Study({"x": Uniform(0, 1)}, records=records[:cut]).best.number for cut in (4, 6)] == [0, 1]


@settings(max_examples=40)
@given(
    strategy=st.sampled_from(list(STRATEGIES)),
    mode=st.sampled_from(["max", "min"]),
    folds=st.integers(1, 4),
    budget=st.sampled_from([Budget(max_evaluations=20), Budget(max_folds=30)]),
    in_flight=st.integers(1, 9),
    scores=st.lists(st.floats(-1, 1) | st.just(math.nan), min_size=5, max_size=30),
)
def test_no_evaluation_with_all_its_folds_beats_the_winner(strategy, mode, folds, budget, in_flight, scores):
    study = Study(CUBE, mode, folds, 0, strategy, swarm=SwarmSettings(5), budget=budget)
    drive(study, lambda job: scores[job.seed % len(scores)], in_flight)
    if complete := [each.score for each in study.history.evaluations if len(each.scores) == folds]:
        assert study.best.score == {"max": max, "min": min}[mode](complete)
