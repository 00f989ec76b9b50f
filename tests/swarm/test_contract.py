"""What every strategy in the registry promises."""

import json
import math
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from flocktune.orchestrator import Budget, Job, Study, SwarmSettings
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Choice, Integer, Simplex, Space, Uniform
from tests.swarm.driving import DEFAULTS, SPACE, assert_inside, drive, flaky, noisy, quality, recorded

pytestmark = [pytest.mark.parametrize("strategy", STRATEGIES), pytest.mark.filterwarnings("error::RuntimeWarning")]
SMALL = SwarmSettings(particles=6)


def small_study(strategy, space=SPACE, folds=3, mode="max", points=(), **limits):
    return Study(space, mode, folds, 0, strategy, swarm=SMALL, points=points, budget=Budget(**limits))


@pytest.mark.parametrize("in_flight", [1, 7, 200])
def test_parameters_stay_inside_whatever_the_order_of_results(strategy, in_flight):
    study = drive(small_study(strategy, max_evaluations=40), flaky, in_flight)
    assert len(study.history.evaluations) == 40
    for evaluation in study.history.evaluations:
        assert_inside(evaluation.params)
    assert len(study.best.scores) == 3
    assert len({json.dumps(each.params) for each in study.ranking(3) if not each.failed}) == 3


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_it_finds_a_good_point_in_either_mode(strategy, mode, sign):
    study = drive(small_study(strategy, folds=1, mode=mode, max_evaluations=90), lambda job: sign * quality(job.params))
    assert quality(study.best.params) > {"random": -0.12, "guided": -0.003}.get(strategy, -0.08)


@pytest.mark.parametrize(
    "objective",
    [
        lambda job: 0.5,
        lambda job: math.inf if job.params["dropout"] > 0.3 else noisy(job),
        lambda job: math.nan if job.evaluation < 14 else noisy(job),
        lambda job: (-1) ** job.evaluation * 1.7e308,
        lambda job: 1e-300 * noisy(job),
        lambda job: float(job.evaluation == 17),
    ],
    ids=["constant", "infinite", "failing at first", "huge", "tiny", "needle"],
)
def test_awkward_scores_do_no_harm(strategy, objective):
    study = drive(small_study(strategy, folds=2, max_evaluations=30), objective, in_flight=3)
    assert len(study.history.evaluations) == 30
    for evaluation in study.history.evaluations:
        assert_inside(evaluation.params)
    assert not study.best.failed
    assert math.isfinite(study.best.score)


def test_a_search_in_which_everything_fails_ends_with_nothing_to_recommend(strategy):
    study = drive(small_study(strategy, max_evaluations=20), lambda job: math.nan, in_flight=4)
    assert len(study.history.evaluations) == 20
    assert study.ranking(3) == []


def test_another_process_makes_the_same_proposals_without_heavy_imports(strategy):
    script = f"""
import json, sys
from flocktune.orchestrator import Budget, SwarmSettings
from tests.swarm.driving import drive, flaky, recorded
study, records = recorded(strategy={strategy!r}, folds=2, swarm=SwarmSettings(6), budget=Budget(25))
drive(study, flaky, 4)
assert not {{"ray", "mlflow", "torch"}} & set(sys.modules)
print(json.dumps(records))
"""
    environment = {**os.environ, "PYTHONHASHSEED": "7", "OPENBLAS_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment)
    for seed, same in [(0, True), (1, False)]:
        study, records = recorded(strategy=strategy, folds=2, seed=seed, swarm=SMALL, budget=Budget(25))
        drive(study, flaky, 4)
        assert (records == json.loads(output)) == same


def replay(study, records):
    """Ask and tell in the order of `records`."""
    for record in records:
        job = Job(record.get("evaluation"), record["fold"], {}, 0)
        if record["kind"] in ("move", "ask"):
            study.ask()
        elif record.get("error") == "a passing fault":
            study.fail(job, record["error"])
            if record["kind"] == "retry":
                assert study.ask().evaluation == job.evaluation
        else:
            study.tell(job, record.get("score", math.nan))


@pytest.mark.parametrize("in_flight", [1, 5])
def test_a_study_rebuilt_from_any_prefix_goes_on_bit_for_bit(strategy, in_flight):
    options = {"strategy": strategy, "folds": 2, "swarm": SMALL, "points": [DEFAULTS], "budget": Budget(max_folds=40)}
    unbroken, records = recorded(**options)
    drive(unbroken, flaky, in_flight)
    for cut in range(len(records) + 1):
        study, later = recorded(records=records[:cut], **options)
        for key in list(study.history.in_flight):
            job = study.ask()
            assert (job.evaluation, job.fold) == key
        following = records[cut : cut + (6 if cut % 20 else len(records))]
        replay(study, following)
        assert later == following
    assert study.ask() is None
    assert study.best == unbroken.best


def test_looking_at_the_ranking_changes_nothing(strategy):
    runs = []
    for look in (None, lambda study: study.ranking(3)):
        study, records = recorded(strategy=strategy, folds=3, swarm=SMALL, budget=Budget(max_folds=70))
        drive(study, flaky, 9, after_tell=look)
        runs.append(records)
    assert runs[0] == runs[1]


def test_a_raised_budget_goes_on_and_only_the_end_of_a_budget_shows(strategy):
    options = {"strategy": strategy, "folds": 3, "swarm": SMALL}
    (short, first), (long, whole) = (recorded(budget=Budget(max_folds=folds), **options) for folds in (40, 60))
    drive(short), drive(long)
    assert first[: 2 * 37] == whole[: 2 * 37]
    extended = drive(Study(SPACE, records=first, budget=Budget(max_folds=60), **options))
    assert extended.history.folds_asked == 60
    assert len(extended.best.scores) == 3


@pytest.mark.parametrize(("max_folds", "in_flight"), [(5, 1), (7, 3), (23, 1), (48, 6), (48, 2048)])
def test_a_fold_budget_is_spent_exactly_and_the_winner_is_whole(strategy, max_folds, in_flight):
    study = drive(Study(SPACE, folds=5, strategy=strategy, budget=Budget(max_folds=max_folds)), in_flight=in_flight)
    assert study.history.folds_asked == max_folds
    assert len(study.best.scores) == 5


@pytest.mark.parametrize("deadline", [1e-9, 2, 31])
def test_past_the_deadline_only_the_winner_is_completed(strategy, deadline):
    told = []
    options = {"folds": 4, "strategy": strategy, "budget": Budget(max_time=deadline), "clock": lambda: len(told) + 1e-6}
    study, records = recorded(**options)
    drive(study, in_flight=3, after_tell=told.append)
    assert len(told) <= deadline + 2 + 3
    assert len(study.best.scores) == 4
    assert Study(SPACE, records=records, **options).ask() is None


def test_patience_ends_a_search_that_no_longer_improves(strategy):
    flat = drive(small_study(strategy, max_evaluations=500, patience=12), lambda job: 1.0)
    assert 12 < len(flat.history.evaluations) < 100
    space = Space({"x": Uniform(0, 1)})
    settled = drive(
        small_study(strategy, space, max_evaluations=500, patience=12), lambda job: -((job.params["x"] - 0.3) ** 2)
    )
    assert 12 < len(settled.history.evaluations) < 200
    assert settled.best.params["x"] == pytest.approx(0.3, abs=0.1)


def test_points_come_first_even_when_they_outnumber_the_particles(strategy):
    points = [{**DEFAULTS, "dropout": index / 20} for index in range(9)]
    study = drive(small_study(strategy, points=[points[0], *points], max_evaluations=20), in_flight=50)
    assert [each.params for each in study.history.evaluations[:9]] == points
    assert study.history.asked[:3] == [(0, 0), (0, 1), (0, 2)]


@pytest.mark.parametrize("in_flight", [1, 64])
def test_a_finite_space_is_evaluated_once_and_then_the_study_ends(strategy, in_flight):
    space = Space({"depth": Integer(1, 7), "kind": Choice(["a", "b", "c", "d"]), "only": Simplex(["audio"])})

    def objective(job):
        return -abs(job.params["depth"] - 5) + (job.params["kind"] == "c")

    study = drive(small_study(strategy, space), objective, in_flight)
    tried = [(each.params["depth"], each.params["kind"]) for each in study.history.evaluations]
    assert len(tried) == len(set(tried)) == 28
    assert study.best.params == {"depth": 5, "kind": "c", "only": {"audio": 1.0}}


def test_options_may_be_any_objects(strategy):
    options = [np.zeros(3), np.ones(3), threading.Lock(), None, True, 1]
    study = small_study(strategy, Space({"thing": Choice(options)}), points=[{"thing": options[1]}])
    seen = []
    drive(study, lambda job: seen.append(job.params["thing"]) or 0.0)
    assert seen[0] is options[1]
    assert set(map(id, seen)) == set(map(id, options))


def test_thirty_dimensions(strategy):
    space = Space({f"x{index}": Uniform(-1, 1) for index in range(30)})
    study = drive(small_study(strategy, space, folds=1, max_evaluations=60), lambda job: sum(job.params.values()), 4)
    assert all(-1 <= value <= 1 for each in study.history.evaluations for value in each.params.values())
    assert study.best.score > 3
