"""Scores from elsewhere, through the study, the Tune searcher and the Optuna sampler."""

import math
import pickle

import numpy as np
import optuna
import pytest
from ray import tune

from flocktune.orchestrator import Budget, Study, SwarmSampler, SwarmSearch, SwarmSettings
from flocktune.orchestrator.core.strategies import STRATEGIES
from flocktune.search_spaces import Integer
from tests.swarm.driving import DEFAULTS, SPACE, drive, quality, recorded

EARLIER = [SPACE.decode(position) for position in SPACE.sample(np.random.default_rng(1), 25)]


def with_history(study):
    for params in EARLIER:
        for fold in range(study.problem.folds):
            study.add(params, quality(params), fold)
    return study


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_known_scores_cost_no_budget_are_never_trained_and_replay(strategy):
    options = {"folds": 2, "strategy": strategy, "swarm": SwarmSettings(6), "points": [DEFAULTS]}
    options["budget"] = Budget(max_evaluations=12, max_folds=24, patience=12)
    (study, records), trained = recorded(**options), []
    drive(with_history(study), lambda job: trained.append(job.params) or quality(job.params))
    evaluations = study.history.evaluations
    assert [each.params for each in evaluations[:26]] == [DEFAULTS, *EARLIER]
    assert (len(evaluations), study.history.folds_trained) == (37, len(trained))
    assert not [params for params in trained if params in EARLIER]
    for cut in (1, 9, 40):
        again = drive(with_history(Study(SPACE, records=records[:cut], **options)), lambda job: quality(job.params))
        assert [each.params for each in again.history.evaluations] == [each.params for each in evaluations]


def test_they_steer_the_guided_swarm():
    def mean_quality(prepare):
        studies = (prepare(Study(SPACE, seed=seed, budget=Budget(8))) for seed in range(3))
        return np.mean([drive(each, lambda job: quality(job.params)).history.evaluations[-1].score for each in studies])

    assert mean_quality(with_history) > mean_quality(lambda study: study) / 3


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_they_may_come_at_any_time_repeat_and_use_up_the_space(strategy):
    study = Study({"x": Integer(1, 5)}, folds=2, strategy=strategy)
    first = study.ask()
    for x in range(1, 6):
        for fold, score in ((0, x - 1), (0, x + 1), (1, x)):
            study.add({"x": x}, score, fold)
    study.tell(first, 0)
    scores = {each.params["x"]: each.score for each in drive(study, lambda job: 0).history.evaluations}
    assert scores == {x: x * (x != first.params["x"]) for x in range(1, 6)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(({"x": 9}, 1), "x: 9 is outside"), (({"x": 1}, math.nan), "finite"), (({"x": 1}, 1, 2), "from 0 to 1")],
)
def test_a_bad_one_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Study({"x": Integer(1, 5)}, folds=2).add(*arguments)


def test_the_searcher_takes_them_before_it_has_a_space_and_keeps_them_in_its_snapshot(tmp_path):
    space = {"net": {"kind": tune.choice(["a", "b", "c"])}}
    search = SwarmSearch()
    search.add_evaluated_point({"net": {"kind": "a"}}, 0.9)
    search.add_evaluated_point({"net": {"kind": "c"}}, 0.0, error=True)
    search.set_search_properties("score", "max", space)
    search.add_evaluated_point({"net/kind": "b"}, 0.1)
    search.save(path := str(tmp_path / "snapshot"))
    (restored := SwarmSearch(space, "score", "max")).restore(path)
    assert restored.suggest("1") == {"net": {"kind": "c"}}
    restored.on_trial_complete("1", {"score": 0.5})
    assert (restored.suggest("2"), restored.best_config) == (SwarmSearch.FINISHED, {"net": {"kind": "a"}})


def objective(trial):
    rate, units = trial.suggest_float("rate", 1e-5, 1, log=True), trial.suggest_int("units", 4, 512, log=True)
    share, kind = trial.suggest_float("share", 0, 1, step=0.1), trial.suggest_categorical("kind", ["a", "b", None])
    own = trial.suggest_float("own", 0, 0.01) if kind == "a" else 0
    trial.suggest_int("fixed", 3, 3)
    return (math.log10(rate) + 3) ** 2 + (math.log2(units) - 6) ** 2 / 4 + (share - 0.3) ** 2 + (kind != "b") / 2 + own


def test_the_sampler_beats_optunas_random_one():
    def best(sampler):
        (study := optuna.create_study(sampler=sampler)).optimize(objective, n_trials=40)
        return study.best_value

    ours, random = ([best(kind(seed)) for seed in range(3)] for kind in (SwarmSampler, optuna.samplers.RandomSampler))
    assert np.mean(ours) < np.mean(random) / 4


def test_the_sampler_survives_threads_failures_pruning_a_queue_and_a_pickle():
    def unruly(trial):
        value = objective(trial)
        if trial.number % 5 == 3:
            trial.report(-value, 1)
            raise optuna.TrialPruned if trial.number % 2 else OSError
        return -value

    study = optuna.create_study(direction="maximize", sampler=SwarmSampler())
    study.optimize(unruly, n_trials=12, n_jobs=3, catch=OSError)
    study.enqueue_trial({"rate": 1e-3, "units": 64, "share": 0.3, "kind": "b"})
    study = pickle.loads(pickle.dumps(study))
    study.optimize(unruly, n_trials=10, catch=OSError)
    assert study.sampler._study.best.score == study.best_value == pytest.approx(0)


def test_the_sampler_follows_a_range_that_is_widened_and_narrowed():
    study = optuna.create_study(sampler=SwarmSampler())
    for low, high, trials in ((0, 1, 10), (0, 9, 15), (8, 9, 3)):
        study.optimize(lambda trial, ends=(low, high): (trial.suggest_float("x", *ends) - 5) ** 2, n_trials=trials)
    assert study.best_value < 1e-3
    assert all(each.score == (each.params["x"] - 5) ** 2 for each in study.sampler._study.history.evaluations)


def test_the_sampler_proposes_each_point_of_a_small_space_once_and_refuses_five_objectives():
    study = optuna.create_study(sampler=SwarmSampler())
    study.optimize(lambda trial: trial.suggest_int("x", 1, 6), n_trials=8)
    assert sorted(each.value for each in study.trials[:6]) == [1, 2, 3, 4, 5, 6]
    with pytest.raises(ValueError, match="1 to 4 objectives"):
        study = optuna.create_study(directions=["minimize"] * 5, sampler=SwarmSampler())
        study.optimize(lambda trial: (trial.suggest_int("x", 1, 6), 0), n_trials=1)
