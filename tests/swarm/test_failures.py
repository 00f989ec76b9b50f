"""Errors are tried again, leave the model of the scores alone, and are avoided where they always happen."""

import math
from collections import Counter

import numpy as np
import pytest

from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Choice, Uniform
from tests.swarm.driving import SPACE, drive, flaky, quality, recorded

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
PLANE = {"x": Uniform(0, 1), "y": Uniform(0, 1)}


def failing(objective, fails):
    def train(job):
        train.calls.append(job)
        if fails(job):
            raise OSError("no luck")
        return objective(job)

    train.calls = []
    return train


def exact(job):
    return quality(job.params) + 0.05 * job.fold


@every_strategy
def test_random_errors_change_nothing_but_the_number_of_trainings(strategy):
    clean, faulty = (Study(SPACE, folds=3, strategy=strategy, budget=Budget(max_folds=150)) for _ in range(2))
    train = failing(exact, lambda job: np.random.default_rng(job.seed).random() < 0.1)
    drive(clean, exact), drive(faulty, train)
    assert [each.scores for each in faulty.history.evaluations] == [each.scores for each in clean.history.evaluations]
    assert faulty.best.params == clean.best.params
    assert 150 < len(train.calls) <= 1.2 * 150


@every_strategy
def test_an_error_on_the_last_fold_of_the_budget_does_not_cost_the_winner(strategy):
    clean, faulty = (Study(SPACE, folds=3, strategy=strategy, budget=Budget(max_folds=30)) for _ in range(2))
    winner = drive(clean, exact).best
    last = (winner.number, list(winner.scores)[-1])
    errors = iter([True, True, False])
    drive(faulty, failing(exact, lambda job: (job.evaluation, job.fold) == last and next(errors)))
    assert (faulty.best.number, faulty.best.scores) == (winner.number, winner.scores)


@pytest.mark.parametrize("retries", [0, 2])
def test_a_job_is_given_up_after_its_retries_each_with_a_seed_of_its_own(retries):
    train = failing(exact, lambda job: True)
    study = drive(Study(PLANE, retries=retries, budget=Budget(1)), train)
    assert len({job.seed for job in train.calls}) == len(train.calls) == retries + 1
    assert study.history.evaluations[0].errors == {0: "no luck"}


def test_a_training_that_diverges_is_not_tried_again():
    study = Study(PLANE)
    study.tell(study.ask(), math.nan)
    assert (study.history.failed, study.ask().evaluation) == ({0}, 1)


def test_an_error_that_no_retry_cures_soon_gets_only_one():
    train = failing(exact, lambda job: True)
    drive(Study(PLANE, budget=Budget(5)), train)
    assert list(Counter(job.evaluation for job in train.calls).values()) == [4, 2, 2, 2, 2]


@pytest.mark.parametrize(
    "fails",
    [lambda at: at["x"] > 0.6, lambda at: at["x"] + at["y"] > 1.1, lambda at: at["kind"] != "a"],
    ids=["a limit", "a sum", "options"],
)
def test_a_region_that_always_fails_is_avoided_though_the_optimum_is_beside_it(fails):
    shares = []
    for seed in range(3):
        train = failing(
            lambda job: -((job.params["x"] - 0.55) ** 2) - (job.params["y"] - 0.5) ** 2, lambda job: fails(job.params)
        )
        study = drive(Study({**PLANE, "kind": Choice([*"abc"])}, seed=seed, budget=Budget(70)), train)
        assert study.best.score > -1e-3
        shares.append(np.mean([each.failed for each in study.history.evaluations[20:]]))
    assert np.mean(shares) < 0.12


def test_failures_do_not_lower_the_modelled_scores_beside_them():
    def losses(fails):
        objective = lambda job: math.nan if fails(job) else quality(job.params)  # noqa: E731
        return [-drive(Study(SPACE, seed=seed, budget=Budget(100)), objective).best.score for seed in range(4)]

    assert np.median(losses(lambda job: job.seed % 10 == 0)) < 3 * np.median(losses(lambda job: False)) + 1e-4


@every_strategy
def test_mended_code_fills_in_what_failed_and_can_win(strategy):
    options = {"folds": 2, "strategy": strategy, "budget": Budget(max_folds=30), "points": [{"x": 0.9, "y": 0.5}]}
    study, records = recorded(PLANE, **options)
    drive(study, failing(lambda job: job.params["x"], lambda job: job.params["x"] > 0.6))
    assert 0 in study.history.failed
    resumed, later = recorded(PLANE, records=records, **options)
    resumed.reopen()
    drive(resumed, lambda job: 2.0 if job.evaluation == 0 else job.params["x"])
    assert (resumed.history.failed, resumed.best.number, resumed.history.folds_asked) == (set(), 0, 30)
    assert Study(PLANE, records=records + later, **options).history.evaluations == resumed.history.evaluations


@pytest.mark.parametrize("seed", range(3))
def test_a_mended_point_wins_though_the_budget_is_spent(seed):
    options = {"folds": 3, "seed": seed, "budget": Budget(max_folds=40)}
    study, records = recorded(PLANE, **options)
    drive(study, failing(lambda job: -job.params["x"], lambda job: job.params["x"] < 0.5))
    resumed = Study(PLANE, records=records, **options)
    resumed.reopen()
    drive(resumed, lambda job: -job.params["x"])
    assert len(resumed.best.scores) == 3
    assert resumed.best.params["x"] == min(each.params["x"] for each in resumed.history.evaluations)


@every_strategy
def test_reopening_what_fails_again_leaves_the_search_as_it_would_have_been(strategy):
    options = {"folds": 2, "strategy": strategy, "swarm": SwarmSettings(6), "budget": Budget(50)}
    unbroken, records = recorded(**options)
    drive(unbroken, flaky)
    resumed = Study(SPACE, records=records[: len(records) // 2], **options)
    assert resumed.history.failed
    resumed.reopen()
    assert drive(resumed, flaky).history.evaluations == unbroken.history.evaluations
