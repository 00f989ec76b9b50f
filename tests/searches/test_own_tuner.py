"""SwarmSearch in a user's own Tuner."""

import json
from collections import Counter

import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter

from benchmarks.harness import wait_until
from flocktune.cluster.connection import connect
from flocktune.orchestrator import Study, SwarmSearch, SwarmSettings
from flocktune.search_spaces import LogUniform, Simplex, Space, Uniform

SPACE = Space({"weights": Simplex(["visual", "audio", "text"]), "learning_rate": LogUniform(1e-5, 1e-2)})


@pytest.fixture(scope="module")
def ray():
    with connect(None, 2):
        yield


def tuner(trainable, folder, param_space=None, callbacks=None, **options):
    run_config = tune.RunConfig(name="swarm", storage_path=str(folder), verbose=0, callbacks=callbacks)
    config = tune.TuneConfig(reuse_actors=True, **options)
    return tune.Tuner(trainable, param_space=param_space, tune_config=config, run_config=run_config)


def test_a_flocktune_space_and_failing_trials(ray, tmp_path):
    def trainable(config):
        if config["learning_rate"] > 5e-3:
            raise RuntimeError("diverged")
        return {"score": config["weights"]["audio"]}

    points = [{"weights": {"visual": 1, "audio": 0, "text": 0}, "learning_rate": 1e-2}]
    swarm = SwarmSearch(SPACE, metric="score", mode="max", points_to_evaluate=points)
    results = tuner(trainable, tmp_path, search_alg=swarm, num_samples=25).fit()
    assert len(results) == 25
    errors = [sum(each.retries.values()) + each.failed for each in swarm.study.history.evaluations]
    assert (errors[0], sum(errors)) == (4, results.num_errors)
    assert results[0].config == points[0]
    assert swarm.best_config["weights"]["audio"] > 0.8


def test_tunes_own_domains_under_a_limiter_and_asha(ray, tmp_path):
    def trainable(config):
        for step in range(1, 9):
            tune.report({"loss": (config["net"]["x"] - 0.3) ** 2 + 1 / step})

    param_space = {
        "net": {"x": tune.uniform(0, 1), "act": tune.choice(["relu", None])},
        "layers": tune.randint(1, 4),
        "k": 7,
    }
    swarm = SwarmSearch(points_to_evaluate=[{"net": {"x": 0.3, "act": None}, "layers": 2}])
    options = {"search_alg": ConcurrencyLimiter(swarm, 2), "scheduler": ASHAScheduler(max_t=8, reduction_factor=2)}
    results = tuner(trainable, tmp_path, param_space, metric="loss", mode="min", num_samples=20, **options).fit()
    assert results[0].config == {"net": {"x": 0.3, "act": None}, "layers": 2, "k": 7}
    assert results.num_errors == 0
    assert min(result.metrics["training_iteration"] for result in results) < 8
    told = sorted(each.score for each in swarm.study.history.evaluations)
    assert told == sorted(result.metrics["loss"] for result in results)
    assert swarm.best_config["net"]["x"] == pytest.approx(0.3, abs=0.15)


def test_tuner_restore_goes_on_with_the_same_swarm(ray, tmp_path, monkeypatch):
    class Crash(tune.Callback):
        def on_step_begin(self, iteration, trials, **info):
            if len(trials) >= 8 and not (tmp_path / "crashed").exists():
                (tmp_path / "crashed").touch()
                raise RuntimeError("the driver crashed")

    def trainable(config):
        return {"score": config["x"] + config["fold"]}

    monkeypatch.setenv("TUNE_GLOBAL_CHECKPOINT_S", "0")
    param_space = {"x": tune.uniform(0, 1)}
    swarm = SwarmSearch(folds=2, strategy="classic", swarm=SwarmSettings(particles=3))
    options = {"search_alg": swarm, "metric": "score", "mode": "max", "num_samples": 18}
    with pytest.raises(RuntimeError, match="crashed"):
        tuner(trainable, tmp_path, param_space, [Crash()], **options).fit()
    wait_until(lambda: list(tmp_path.glob("swarm/searcher-state-*")))
    results = tune.Tuner.restore(str(tmp_path / "swarm"), trainable, param_space=param_space).fit()

    study = Study(Space({"x": Uniform(0, 1)}), folds=2, strategy="classic", swarm=SwarmSettings(particles=3))
    expected = []
    for _ in range(18):
        job = study.ask()
        study.tell(job, job.params["x"] + job.fold)
        expected.append((job.params["x"], job.fold))
    assert Counter((result.config["x"], result.config["fold"]) for result in results) == Counter(expected)
    assert json.loads(max(tmp_path.glob("swarm/searcher-state-*")).read_text())["format"] == 3


@pytest.mark.parametrize("is_ours", [True, False], ids=["its own scheduler", "ASHA"])
def test_a_trial_that_a_scheduler_stops_cannot_win(ray, tmp_path, is_ours):
    def trainable(config):
        for step in range(1, 10):  # it ends itself before max_steps, and an early loss is below any last one
            tune.report({"loss": (config["x"] - 0.3) ** 2 + step})

    swarm = SwarmSearch({"x": Uniform(0, 1)}, "loss", "min", max_steps=12)
    scheduler = swarm.scheduler if is_ours else ASHAScheduler(metric="loss", mode="min", max_t=12, reduction_factor=3)
    results = tuner(
        trainable, tmp_path, search_alg=ConcurrencyLimiter(swarm, 1), scheduler=scheduler, num_samples=10
    ).fit()
    steps, evaluations = [each.metrics["training_iteration"] for each in results], swarm.study.history.evaluations
    assert min(steps) < 9
    assert [(each.steps, each.stopped) for each in evaluations] == [(each, each < 9) for each in steps]
    assert swarm.study.best.score == min(each.metrics["loss"] for each in results if each.metrics["loss"] >= 9)


def test_a_trial_that_a_stop_rule_ends_cannot_win(ray, tmp_path):
    def trainable(config):
        for step in range(1, 10):
            tune.report({"loss": config["x"] + step, "x": config["x"]})

    points = [{"x": 0.1}, {"x": 0.9}]
    swarm = SwarmSearch({"x": Uniform(0, 1)}, "loss", "min", max_steps=9, points_to_evaluate=points)
    search = tune.TuneConfig(search_alg=swarm, scheduler=swarm.scheduler, num_samples=2)
    run = tune.RunConfig(storage_path=str(tmp_path), verbose=0, stop={"x": 0.5})
    tune.Tuner(trainable, tune_config=search, run_config=run).fit()
    assert swarm.best_config == {"x": 0.1}


def test_a_trial_that_is_running_when_the_experiment_ends_is_not_whole(ray, tmp_path):
    def trainable(config):
        for step in range(100):
            tune.report({"loss": step})

    class AfterThreeReports(tune.Stopper):
        reports = 0

        def __call__(self, trial_id, result):
            self.reports += 1
            return False

        def stop_all(self):
            return self.reports >= 3

    swarm = SwarmSearch({"x": Uniform(0, 1)}, "loss", "min", max_steps=100)
    run = tune.RunConfig(storage_path=str(tmp_path), verbose=0, stop=AfterThreeReports())
    tune.Tuner(trainable, tune_config=tune.TuneConfig(search_alg=swarm), run_config=run).fit()
    [evaluation] = swarm.study.history.evaluations
    assert evaluation.steps >= 3
    assert not evaluation.has_whole_scores(1)
