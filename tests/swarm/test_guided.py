import math

import numpy as np
import pytest

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.orchestrator.core.strategies.observations import Observations
from flocktune.orchestrator.core.strategies.surrogate import SurrogateCache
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


def test_a_trust_region_follows_a_narrow_tilted_valley_to_its_last_digits():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]

    def loss(job):
        return np.sum((rotation @ (np.array([*job.params.values()]) - 0.37) * [1, 5, 30]) ** 2)

    study = drive(Study({name: Uniform(0, 1) for name in "xyz"}, "min", budget=Budget(120)), loss)
    assert study.best.score < 1e-5


def test_an_inactive_value_changes_no_prediction():
    space = Space({"kind": Choice(["plain", "tuned"]), "x": Uniform(0, 1), "y": Uniform(0, 1, when={"kind": "tuned"})})
    study = drive(Study(space, budget=Budget(40)), lambda job: job.params.get("y", 0.5) - abs(job.params["x"] - 0.4))
    assert study.best.params == {"kind": "tuned", "x": pytest.approx(0.4, abs=0.03), "y": pytest.approx(1, abs=0.03)}
    seen = Observations(study.problem, study.history)
    plain, tuned = (
        SurrogateCache(seen)
        .current()
        .mean_at(np.array([[kind, 0.4, y] for kind in (0, 1) for y in (0, 1)]))
        .reshape(2, 2)
    )
    assert (plain[0] == pytest.approx(plain[1], abs=1e-9), tuned[0] < tuned[1] - 1) == (True, True)


def test_a_time_budget_goes_to_the_settings_that_train_fast():
    def evaluations_in_time(is_told):
        def objective(job):
            clock.append(100 ** job.params["size"])
            return -((job.params["x"] - 0.3) ** 2) - (job.params["y"] - 0.6) ** 2

        space, clock = {name: Uniform(0, 1) for name in ("x", "y", "size")}, []
        study = Study(space, budget=Budget(max_time=400 if is_told else None), clock=lambda: sum(clock))
        while sum(clock) < 400:
            study.tell(job := study.ask(), objective(job))
        return len(clock)

    assert evaluations_in_time(is_told=True) > 2 * evaluations_in_time(is_told=False)


def test_a_timed_study_is_rebuilt_from_the_seconds_on_record():
    options = {"budget": Budget(30, max_time=1e9), "clock": lambda: 0}

    def run(study):
        for job in iter(study.ask, None):
            study.tell(job, noisy(job), seconds=job.params["layers"] ** 3)

    unbroken, records = recorded(**options)
    run(unbroken)
    study, later = recorded(records=records[:35], **options)
    run(study)
    assert later == records[35:]


def test_an_option_that_is_poor_until_its_own_parameters_are_tuned_is_found():
    def objective(job):
        own = [job.params[name] for name in "abc" if name in job.params]
        return (1.5 * np.mean(own) ** 2 if own else 1) - (job.params["x"] - 0.4) ** 2

    space = {"kind": Choice(["plain", "tuned"]), "x": Uniform(0, 1)}
    space |= {name: Uniform(0, 1, when={"kind": "tuned"}) for name in "abc"}
    for seed in range(5):
        study = drive(Study(space, seed=seed, budget=Budget(50)), objective)
        assert study.best.score > 1.4
        assert sum(each.params["kind"] == "plain" for each in study.history.evaluations[20:]) >= 5


@pytest.mark.parametrize("is_constraint", [False, True], ids=["fails", "breaks a constraint"])
def test_an_option_that_never_works_is_left(is_constraint):
    def objective(job):
        is_bad, score = job.params["kind"] == "bad", -((job.params["x"] - 0.4) ** 2)
        return {"score": score, "size": 1 + 9 * is_bad} if is_constraint else np.nan if is_bad else score

    space = {"kind": Choice(["good", "bad"]), "x": Uniform(0, 1), "y": Uniform(0, 1, when={"kind": "bad"})}
    study = Study(space, constraints={"size": {"max": 2}} if is_constraint else None, budget=Budget(60))
    assert sum(each.params["kind"] == "bad" for each in drive(study, objective).history.evaluations[20:]) <= 3
