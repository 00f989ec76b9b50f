"""Several objectives and constraints on real Ray and MLflow, in a Tuner of one's own, and in Optuna."""

import json
from pathlib import Path

import optuna
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient
from ray import tune
from ray.tune.search import ConcurrencyLimiter

from flocktune.cluster.connection import connect
from flocktune.orchestrator import Budget, SwarmSampler, SwarmSearch, optimize
from flocktune.orchestrator.cli.main import main
from flocktune.search_spaces import Uniform
from tests.searches.projects import mirrored

SPACE = {"x": Uniform(0, 1)}
BOTH = {"accuracy": "max", "latency": "min"}


@pytest.fixture(scope="module")
def ray():
    with connect(None, 2):
        yield


def test_a_search_has_one_front_everywhere_which_a_resume_can_move(ray, runs):
    def train(params):
        return {"accuracy": params["x"], "latency": 100 * abs(params["x"] - 0.2)}

    def search(most, evaluations):
        points = [{"x": x} for x in (0.1, 0.4, 0.9, 0.2, 0.6)]
        settings = {"points": points, "max_evaluations": evaluations, "finalists": 1, "workers": 1}
        result = optimize(
            train, SPACE, mode=BOTH, constraints={"latency": {"max": most}}, run_dir=runs / "run", **settings
        )
        parent, children = mirrored(result.summary)
        tags = [
            [children[each].data.tags[f"flocktune.{name}"] == "true" for each in range(evaluations)]
            for name in ("front", "feasible")
        ]
        table = result.to_pandas().sort_index()
        assert tags == [table["front"].tolist(), table["feasible"].tolist()]
        assert [children[each].data.metrics["latency"] for each in table.index] == table["metrics.latency"].tolist()
        client = MlflowClient(result.summary["mlflow"]["tracking_uri"])
        stored = client.load_table(parent.info.experiment_id, "front.json", [parent.info.run_id])
        assert stored["params.x"].tolist() == pytest.approx([each.params["x"] for each in result.front])
        assert parent.data.metrics["best_latency"] == result.best.metrics["latency"] <= most
        return result, tags

    result, tags = search(30, 3)
    assert (result.best.params, tags) == ({"x": 0.4}, [[True, True, False], [True, True, False]])
    result, tags = search(80, 5)
    assert (result.best.params, tags) == ({"x": 0.9}, [[False, True, True, True, True], [True] * 5])
    printed = json.loads(CliRunner().invoke(main, ["status", result.run_dir, "--json"]).output)
    assert (
        [each["evaluation"] for each in printed["front"]] == [each.evaluation for each in result.front] == [2, 4, 1, 3]
    )
    assert "The front: 4 evaluations" in Path(printed["report"]).read_text()


def test_a_tuner_gives_each_metric_in_any_report(ray, tmp_path):
    def trainable(config):
        tune.report({"accuracy": 0, "memory": config["x"]})
        tune.report({"accuracy": config["x"], "latency": config["x"]})

    points = [{"x": x} for x in (0.2, 0.4, 0.9)]
    search = SwarmSearch(
        SPACE, list(BOTH), list(BOTH.values()), constraints={"memory": {"max": 0.5}}, points_to_evaluate=points
    )
    settings = tune.TuneConfig(search_alg=ConcurrencyLimiter(search, 1), num_samples=3, reuse_actors=True)
    tune.Tuner(trainable, tune_config=settings, run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0)).fit()
    assert [each["config"] for each in search.front] == [search.best_config, {"x": 0.2}] == [{"x": 0.4}, {"x": 0.2}]


def test_a_restored_searcher_has_its_front_and_what_its_trials_had_reported(tmp_path):
    search = SwarmSearch(SPACE, mode=BOTH, budget=Budget(max_time=600))
    search.add_evaluated_point({"x": 0.1}, [0.1, 1])
    search.suggest("a"), search.suggest("b")
    search.on_trial_result("a", {"latency": 5})
    search.save(path := str(tmp_path / "snapshot"))
    (restored := SwarmSearch(SPACE, mode=BOTH, budget=Budget(max_time=600))).restore(path)
    restored.suggest("c")
    restored.on_trial_complete("c", {"accuracy": 0.5, "latency": 2, "time_total_s": 77})
    restored.on_trial_complete("a", {"accuracy": 0.9})
    restored.on_trial_complete("b", {"accuracy": 1})
    assert [each["metrics"]["latency"] for each in restored.front] == [5, 2, 1]
    *_, lacking, timed = restored.study.history.evaluations
    assert (lacking.errors, timed.seconds) == ({0: "the trial reported no latency"}, {0: 77})
    with pytest.raises(ValueError, match="its trials have no memory"):
        SwarmSearch(SPACE, mode=BOTH, constraints={"memory": {"max": 1}}).restore(path)
    with pytest.raises(ValueError, match="two lists of one length"):
        SwarmSearch(SPACE, list(BOTH), ["max"])


def test_the_sampler_takes_a_study_with_two_objectives():
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=SwarmSampler())
    study.optimize(lambda trial: (x := trial.suggest_float("x", 0, 1), abs(x - 0.5)), n_trials=12)
    assert {each.params["x"] for each in study.sampler._study.front} == {each.params["x"] for each in study.best_trials}
