import math

import numpy as np
import pytest

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.search_spaces import Choice, Integer, Simplex, Space, Uniform
from tests.swarm.driving import SPACE, drive, noisy, quality, recorded

PLANE = Space({"x": Uniform(0, 1), "y": Uniform(0, 1)})


def test_it_beats_classic_on_a_fifth_of_the_folds():
    def mean_quality(strategy, folds):
        studies = (
            Study(SPACE, folds=5, seed=seed, strategy=strategy, budget=Budget(max_folds=folds)) for seed in range(4)
        )
        return np.mean([quality(drive(study, in_flight=8).best.params) for study in studies])

    assert mean_quality("guided", 100) > mean_quality("classic", 500)


def test_moves_name_the_bests_that_pulled_them():
    evaluations = drive(Study(SPACE, folds=3, budget=Budget(50)), in_flight=4).history.evaluations
    for each in evaluations[20:]:
        assert each.iteration > 0
        assert each.global_best < each.number
        assert evaluations[each.personal_best].particle == each.particle
        before = max(
            (old for old in evaluations[: each.number] if old.particle == each.particle), key=lambda old: old.number
        )
        free = SPACE.ranges & (np.array(each.position) % 1 > 0)
        np.testing.assert_allclose(
            np.subtract(each.position, before.position)[free], np.array(each.velocity)[free], atol=1e-12
        )


def test_the_swarm_grows_with_the_jobs_in_flight():
    study = Study(PLANE, folds=5)
    jobs = [study.ask() for _ in range(2048)]
    assert len(study.history.latest) == 2048
    for job in jobs[:40]:
        study.tell(job, job.params["x"])
    assert all(study.ask() for _ in range(80))
    assert 2048 < len(study.history.latest) <= 2048 + 40


def test_spare_slots_of_a_fixed_swarm_go_to_the_leaders():
    study = Study(PLANE, folds=5, swarm=SwarmSettings(12))
    for job in list(iter(study.ask, None)):
        study.tell(job, job.params["x"])
    leader, jobs = study.best, list(iter(study.ask, None))
    assert len(study.history.latest) == 12 < len(jobs)
    assert leader.folds_started == 5


def test_an_easy_fold_does_not_make_a_leader():
    def leader_is_near_the_top(study):
        if len(study.history.ended) >= 40:
            assert quality(study.best.params) > -0.08

    study = Study(SPACE, folds=4, budget=Budget(max_folds=80))
    drive(study, lambda job: noisy(job) + 2 * (job.fold == 1), after_tell=leader_is_near_the_top)


def test_most_evaluations_cost_one_fold():
    history = drive(Study(SPACE, folds=5, budget=Budget(100))).history
    assert 104 <= history.folds_asked < 150


def test_it_reaches_a_face_of_the_simplex():
    space = Space({"w": Simplex(["a", "b", "c"])})
    study = drive(
        Study(space, budget=Budget(40)), lambda job: -job.params["w"]["c"] - (job.params["w"]["a"] - 0.7) ** 2
    )
    assert study.best.params["w"]["c"] == 0
    assert study.best.params["w"]["a"] == pytest.approx(0.7, abs=0.03)


def test_it_steers_away_from_failures():
    study = drive(Study(PLANE, budget=Budget(80)), lambda job: math.nan if job.params["x"] > 0.6 else job.params["x"])
    assert np.mean([each.failed for each in study.history.evaluations]) < 0.4
    assert study.best.params["x"] > 0.5


@pytest.mark.parametrize("seed", range(8))
def test_it_recommends_the_true_best_of_a_table_without_pattern_or_noise(seed):
    table = np.random.default_rng(seed).random((6, 4))
    study = Study(Space({"row": Integer(0, 5), "column": Choice(range(4))}), folds=3, seed=seed)
    drive(study, lambda job: table[job.params["row"], job.params["column"]])
    assert study.best.score == pytest.approx(table.max())


def test_a_study_longer_than_the_models_basis_is_rebuilt_exactly():
    unbroken, records = recorded(folds=5, budget=Budget(max_folds=520))
    drive(unbroken, in_flight=1)
    study, later = recorded(folds=5, budget=Budget(max_folds=520), records=records[:960])
    drive(study)
    assert later == records[960:]
