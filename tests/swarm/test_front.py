"""Several objectives and constraints in a study, for every strategy."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna._hypervolume import compute_hypervolume

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.orchestrator.core.strategies.tradeoffs import non_dominated
from flocktune.search_spaces import Integer, Space, Uniform
from tests.swarm.driving import drive, recorded

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPACE = Space({name: Uniform(0, 1) for name in "xyz"})
BOTH = {"gain": "max", "cost": "min"}
SMALL = SwarmSettings(particles=6)


def results(job):
    """The front has y = 0.3 and z = 0.7."""
    x, y, z = job.params.values()
    waste = 4 * (y - 0.3) ** 2 + 4 * (z - 0.7) ** 2
    return {"gain": math.sqrt(x) - waste + job.fold / 100, "cost": x, "size": y - x, "heat": z}


def undominated(rows):
    return [not ((rows >= row).all(axis=1) & (rows > row).any(axis=1)).any() for row in rows]


@given(st.integers(1, 4), st.integers(0, 300), st.integers(0, 99))
def test_the_leaders_are_the_rows_that_none_dominates(columns, count, seed):
    rows = np.random.default_rng(seed).integers(8, size=(count, columns)).astype(float)
    expected = {tuple(row) for row in rows[np.array(undominated(rows), dtype=bool)]}
    assert sorted(map(tuple, rows[non_dominated(rows)])) == sorted(expected)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("folds", [1, 2])
def test_the_front_is_feasible_whole_and_undominated_and_a_replay_is_exact(strategy, folds):
    options = {"mode": BOTH, "constraints": {"cost": {"max": 0.6}}, "folds": folds, "strategy": strategy}
    options |= {"swarm": SMALL, "budget": Budget(30)}
    study, records = recorded(SPACE, **options)
    drive(study, results, after_tell=lambda study: study.front)
    judged = [each for each in study.history.evaluations if len(each.scores) == folds and each.params["x"] <= 0.6]
    kept = undominated(np.array([[each.score, -each.params["x"]] for each in judged]))
    expected = sorted(
        (each for each, is_kept in zip(judged, kept, strict=True) if is_kept), key=lambda each: -each.score
    )
    assert study.front == expected
    assert study.best == expected[0]
    again, later = recorded(SPACE, records=records[:40], **options)
    drive(again, results)
    assert later == records[40:]


@pytest.mark.parametrize("mode", [BOTH, BOTH | {"size": "min", "heat": "max"}], ids=["two", "four"])
def test_the_swarm_covers_more_than_random_search_with_twice_the_evaluations(mode):
    def hypervolume(strategy, evaluations):
        study = drive(Study(SPACE, mode, strategy=strategy, budget=Budget(evaluations)), results, in_flight=4)
        costs = -np.array([study.goals.gains(study.goals.means(each)) for each in study.front])
        reference = np.array([0.5, 1, 1, 0][: len(mode)])
        return compute_hypervolume(costs[(costs < reference).all(axis=1)], reference)

    assert hypervolume("guided", 50) > hypervolume("random", 100)


@pytest.mark.parametrize("folds", [1, 3])
def test_the_winner_lies_just_inside_a_constraint_that_few_points_keep(folds):
    constraints = {"cost": {"min": 0.02, "max": 0.09}}
    study = drive(Study(SPACE, {"gain": "max"}, folds, constraints=constraints, budget=Budget(50)), results, 3)
    assert 0.075 < study.best.params["x"] <= 0.09
    assert study.best.score > 0.26
    assert all(0.02 <= each.params["x"] <= 0.09 for each in study.ranking(50))


def test_a_leader_that_its_last_fold_rules_out_gives_way_on_top_of_the_budget():
    def late_cost(job):
        is_first_to_end = job.evaluation == leader.setdefault("number", job.evaluation) if is_second(job) else False
        return {"score": job.params["x"], "cost": 99 * is_first_to_end}

    def is_second(job):
        return bool(study.history.evaluations[job.evaluation].scores)

    leader, study = {}, Study(SPACE, folds=2, constraints={"cost": {"max": 1}}, budget=Budget(max_folds=6))
    drive(study, late_cost)
    assert (study.history.folds_asked, len(study.best.scores)) == (7, 2)
    assert study.best.number != leader["number"]


@pytest.mark.parametrize("seed", range(3))
def test_folds_that_disagree_about_a_bound_still_give_a_winner_close_to_it(seed):
    study = Study(SPACE, folds=5, seed=seed, constraints={"cost": {"max": 0.5}}, budget=Budget(max_folds=80))
    drive(study, lambda job: {"score": job.params["x"], "cost": job.params["x"] + (job.fold - 2) / 50})
    assert 0.47 < study.best.params["x"] <= 0.5


@pytest.mark.parametrize("seed", range(4))
def test_one_hard_fold_does_not_rule_out_the_only_feasible_setting(seed):
    def recall(job):
        return {"score": -job.params["kind"], "recall": 0.21 * job.params["kind"] - 0.06 * (job.fold == first(job))}

    def first(job):
        return next(iter(study.history.evaluations[job.evaluation].scores), job.fold)

    study = Study({"kind": Integer(1, 4)}, folds=3, seed=seed, constraints={"recall": {"min": 0.8}})
    assert drive(study, recall).best.params == {"kind": 4}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_with_nothing_feasible_there_is_no_winner(strategy):
    study = Study(SPACE, BOTH, 2, strategy=strategy, constraints={"cost": {"max": -1}}, swarm=SMALL, budget=Budget(20))
    assert drive(study, results, 3).front == []
    with pytest.raises(ValueError, match="no evaluation keeps the constraints on cost"):
        _ = study.best


def test_a_cheap_job_is_not_stopped_for_its_low_score():
    study = Study(SPACE, BOTH, max_steps=9, budget=Budget(45))
    for job in iter(study.ask, None):
        values = results(job)
        next((step for step in range(1, 10) if not study.report(job, step, values)), None)
        study.tell(job, values)
    stopped = [each for each in study.history.evaluations if each.stopped]
    assert stopped and study.front[-1].params["x"] < 0.1 < 0.8 < study.front[0].params["x"]
    for each in stopped:
        assert any(other.score >= each.score and other.params["x"] <= each.params["x"] for other in study.front)


def test_a_result_must_have_every_goal_and_a_wrong_one_loses_nothing():
    study = Study(SPACE, BOTH, on_record=(records := []).append)
    job = study.ask()
    with pytest.raises(ValueError, match="the result has no cost: give a dict with gain, cost"):
        study.tell(job, 0.5)
    with pytest.raises(TypeError, match="the cost must be a number, got 'low'"):
        study.tell(job, {"gain": 1, "cost": "low"})
    study.tell(job, {"gain": np.float32(1), "cost": np.int64(2)})
    study.tell(study.ask(), {"gain": 2, "cost": math.inf})
    assert [each.number for each in study.front] == [0]
    assert json.loads(json.dumps(records))[-1]["error"] == "the cost is inf"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": dict.fromkeys("abcde", "max")}, "1 to 4 objectives, got 5"),
        ({"mode": {"a": "maximize"}}, "the mode of a must be 'max' or 'min'"),
        ({"constraints": {"a": 20}}, "the constraint on a takes min, max or both"),
        ({"constraints": {"a": {"max": math.nan}}}, "the max of a must be a finite number"),
        ({"constraints": {"a": {"min": 2, "max": 1}}}, "the min of a, 2, is above its max, 1"),
    ],
)
def test_bad_goals_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Study(SPACE, **options)
