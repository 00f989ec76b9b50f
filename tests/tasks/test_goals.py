"""Several objectives and constraints in whole searches, without Ray."""

import csv
import json
from pathlib import Path

import optuna
import pytest

from benchmarks.harness import journal
from flocktune.orchestrator import InputError, export_folds, search_status
from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.goal_texts import no_winner_message
from flocktune.orchestrator.cli.results import format_summary
from flocktune.orchestrator.config.keys import allowed_changes
from flocktune.orchestrator.config.loading import build_config
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.messages import StepReport
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for
from flocktune.trainer.data.synthetic import write_synthetic_table
from flocktune.trainer.errors import SearchError
from flocktune.trainer.saved_model import SavedModel
from tests.report.searches import Page, run
from tests.tasks.driving import drive, events_of, job, project, runner_of

TRADE_OFF = """
def train(params, job):
    x = params["x"]
    (job.directory / "model.txt").write_text(str(x))
    job.report({"latency": 100 * abs(x - 0.2)})
    return {**{f"extra{n}": n for n in range(250)}, "accuracy": x}
"""
BOTH = {"metrics": {"accuracy": "max", "latency": "min"}}
POINTS = [{"x": x} for x in (0.1, 0.2, 0.4, 0.6, 0.9)]


def bounded(most, **objective):
    return (objective or BOTH) | {"constraints": {"latency": {"max": most}}}


def searched(folder, objective, code=TRADE_OFF, name="run", **search):
    config = project(folder, code, objective=objective, **{"points": POINTS, "max_evaluations": 5} | search)
    drive(config, folder / name)
    return search_status(folder / name)


def xs(members):
    return [each["params"]["x"] for each in members]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"objective.metrics": ["a", "b"]}, "objective.metrics: give each metric its mode"),
        ({"objective.metrics": {"a": "max", "b": "low"}}, "objective.metrics: the mode of b must be 'max' or 'min'"),
        ({"objective.metrics": dict.fromkeys("abcde", "max")}, "objective.metrics: a search has 1 to 4 objectives"),
        ({"objective.metrics": {"a": "max"}, "objective.metric": "b"}, "objective: metric is 'b', but metrics begins"),
        ({"objective.constraints": {"a": 20}}, "objective.constraints: the constraint on a takes min, max or both"),
        ({"objective.constraints.a": {"min": 2, "max": 1}}, "objective.constraints: the min of a, 2, is above"),
        ({"search.constraints.parameters.max": 5}, "search.constraints: .* write objective.constraints"),
        ({"search.metrics": {"parameters": "min"}, "data.table": "t"}, "search.metrics: must begin with score: max"),
        ({"search.metrics": {"score": "max", "size": "min"}, "data.table": "t"}, "search.metrics: .* got size: min"),
        ({"search.constraints.ms.max": 1, "data.table": "t"}, "search.constraints: only parameters and prediction_ms"),
        ({"search.constraints.parameters.max": 9, "search.ensemble": 3, "data.table": "t"}, "search.ensemble: "),
    ],
)
def test_bad_goals_are_refused_by_file_and_field(values, message):
    own = {} if "data.table" in values else {"objective": {"function": "a:b"}, "space": {"x": {"uniform": [0, 1]}}}
    with pytest.raises(InputError, match=f"^my.yaml: {message}"):
        build_config({"name": "bad", **own}, values, "my.yaml", Path.cwd())


def test_a_resume_may_move_bounds_and_nothing_else(tmp_path):
    def changes(before, after):
        return allowed_changes(*(project(tmp_path, "", objective=each).stored() for each in (before, after)))

    assert changes(bounded(50), bounded(30)) == ["objective.constraints.latency.max"] == changes(BOTH, bounded(30))
    with pytest.raises(InputError, match="constraints were on nothing and would be on memory"):
        changes(BOTH, BOTH | {"constraints": {"memory": {"max": 1}}})
    with pytest.raises(InputError, match=r"objective\.metric was 'accuracy' and would be 'latency'"):
        changes(BOTH, {"metrics": {"latency": "min", "accuracy": "max"}})


def test_the_front_its_winner_and_another_winner_under_another_bound(tmp_path):
    summary, run_dir = searched(tmp_path, bounded(50)), tmp_path / "run"
    assert xs(summary["front"]) == [0.6, 0.4, 0.2]
    assert summary["front"][0]["metrics"] == summary["goals"]["best"] == pytest.approx({"accuracy": 0.6, "latency": 40})
    assert (run_dir / "winner/model.txt").read_text() == "0.6"
    assert "3 (winner)" in (text := format_summary(summary, False)) and "(latency at most 50)" in text
    export_folds(run_dir, "folds.csv")
    rows = [row for row in csv.DictReader(Path("folds.csv").read_text().splitlines()) if row["stage"] == "search"]
    assert [row["front"] for row in rows] == ["false", "true", "true", "true", "false"]
    assert [row["feasible"] for row in rows] == ["true"] * 4 + ["false"]

    assert searched(tmp_path, bounded(30))["best"]["params"] == {"x": 0.4}
    assert (run_dir / "winner/model.txt").read_text() == "0.4"

    with pytest.raises(SearchError, match="The nearest miss is evaluation 1, with latency 0"):
        searched(tmp_path, bounded(-1))
    assert search_status(run_dir)["best"]["evaluation"] is None and not (run_dir / "winner").exists()
    assert (run_dir / "former-winner/model.txt").read_text() == "0.4"

    # Known scores carry over with their further metrics, from a folder and from its export.
    for source in ("run", "folds.csv"):
        config = project(tmp_path, TRADE_OFF, objective=bounded(30), history=source)
        known = prepare(task_for(config), "own.yaml").record["history"]
        assert known[3]["score"] == pytest.approx({"accuracy": 0.6, "latency": 40})
    config = project(tmp_path, TRADE_OFF, objective={"metrics": {"accuracy": "max", "memory": "min"}}, history="run")
    with pytest.raises(InputError, match="has no memory beside its scores"):
        prepare(task_for(config), "own.yaml")
    config = project(tmp_path, TRADE_OFF, objective=BOTH, warm_start="run")
    assert prepare(task_for(config), "own.yaml").record["points"][:2] == [{"x": 0.2}, {"x": 0.1}]


def test_optunas_trials_are_known_scores(tmp_path):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("optuna.log"))
    study = optuna.create_study(directions=["maximize", "minimize"], storage=storage)
    study.optimize(lambda trial: (trial.set_user_attr("memory", 3), trial.suggest_float("x", 0, 1), 7)[1:], n_trials=1)
    study.trials_dataframe().to_csv("trials.csv")
    for source in ("optuna.log", "trials.csv"):
        config = project(tmp_path, TRADE_OFF, objective=BOTH | {"constraints": {"memory": {"max": 4}}}, history=source)
        [known] = prepare(task_for(config), "own.yaml").record["history"]
        assert known["score"] == {"accuracy": known["params"]["x"], "latency": 7, "memory": 3}


def test_with_nothing_feasible_there_is_no_winner_until_a_larger_budget_finds_one(tmp_path):
    objective, points = bounded(5, metric="accuracy"), POINTS[::-1]
    with pytest.raises(SearchError, match=r"\(latency at most 5\).*evaluation 2, with latency 20.*larger budget"):
        searched(tmp_path, objective, points=points, max_evaluations=3)
    summary = search_status("run")
    assert (summary["best"]["params"], summary["model_dir"], summary["front"]) == (None, None, None)
    assert summary["goals"]["nearest_miss"]["params"] == {"x": 0.4} and not Path("run/winner").exists()
    page = Page("run")
    assert "nearest miss" in page.figures["The score against each constraint"] and "best so far" not in page.text

    summary = searched(tmp_path, objective, points=points)
    assert (summary["best"]["params"], summary["folds_trained"]) == ({"x": 0.2}, 5)


def test_an_evaluation_that_lacks_folds_cannot_show_that_it_keeps_a_constraint(tmp_path):
    search = {"points": [{"x": 0.9}, {"x": 0.2}], "folds": 2, "max_folds": 3}
    drive(project(tmp_path, TRADE_OFF, objective=bounded(5), **search), tmp_path / "run", most_jobs=2)
    (state := RunFolder("run").read()[0]).history.evaluations.append(
        partial := Evaluation(1, 1, 0, [0.2], [0], {"x": 0.2})
    )
    partial.scores[0], partial.metrics[0] = 0.2, {"latency": 0}
    assert not Standing(state).feasible and "Of those that lack folds, 1 may" in no_winner_message(Standing(state))


def test_a_finalist_that_kept_a_constraint_by_luck_gives_way(tmp_path):
    code = """
    seen = set()

    def train(params):
        is_lucky = params["x"] not in seen and params["x"] < 0.9
        seen.add(params["x"])
        return {"accuracy": params["x"], "latency": 100 * params["x"] - 20 * is_lucky}
    """
    summary = searched(
        tmp_path,
        bounded(30) | {"defaults": {"x": 0.9}},
        code,
        finalists=2,
        max_evaluations=6,
        points=[*POINTS[:3], {"x": 0.5}, {"x": 0.25}],
    )
    assert len(journal(tmp_path / "run", "finalists")) == 2
    assert (summary["best"]["params"], xs(summary["front"])) == ({"x": 0.25}, [0.25, 0.2, 0.1])
    assert (summary["goals"]["refuted"], summary["goals"]["best"]["latency"]) == ([3, 4], 25)
    text = format_summary(summary, False)
    assert "The defaults can't win, with latency 90." in text and "keep them" not in text


def test_a_metric_that_no_job_gives_ends_the_search_early(tmp_path):
    with pytest.raises(SearchError, match=r"no number for 'latncy'.* It gave latency"):
        searched(tmp_path, {"metrics": {"accuracy": "max", "latncy": "min"}}, max_evaluations=50)
    assert search_status("run")["evaluations"] == 3


def test_a_rung_has_what_was_reported_before_and_stopped_jobs_have_their_seconds(tmp_path):
    code = """
    import time

    def train(params, job):
        for step in range(9):
            time.sleep(0.01)
            job.report({"accuracy": params["x"]} | ({} if step else {"latency": 1 - params["x"]}))
    """
    config = project(
        tmp_path, code, objective=BOTH | {"max_steps": 9}, points=POINTS[::-1], max_evaluations=3, max_time=600
    )
    drive(config, tmp_path / "timed")
    whole, stopped, _ = RunFolder("timed").read()[0].history.evaluations
    assert stopped.stopped and whole.curves[0][3]["metrics"] == pytest.approx({"accuracy": 0.9, "latency": 0.1})
    assert 0.01 <= stopped.seconds[0] < 30 and whole.seconds[0] >= 0.09
    assert xs(search_status("timed")["front"]) == [0.9]


def test_a_command_may_print_a_needed_metric_on_a_line_of_its_own(tmp_path):
    lines = [{"memory": 3}, {"accuracy": 0.5, "latency": 9}, {"accuracy": 0.7}, {"latency": 12}]
    code = "".join(f"print({json.dumps(each)!r})\n" for each in lines)
    runner = runner_of(tmp_path, code, command=["python", "train.py"], constraints={"memory": {"max": 4}}, **BOTH)
    *reports, outcome = events_of(runner, [job()])
    assert [each.step for each in reports if isinstance(each, StepReport)] == [1, 2]
    assert outcome.metrics == {"accuracy": 0.7, "latency": 12, "memory": 3}


def test_the_trainer_serves_a_single_model_with_the_fronts_figures(tmp_path):
    write_synthetic_table(tmp_path / "table.parquet", 240)
    goals = {"metrics": {"score": "max", "parameters": "min", "prediction_ms": "min"}}
    search = {"folds": 2, "max_evaluations": 3, "strategy": "random", "test_seeds": 1, **goals}
    search |= {"points": [{"width": 4}, {"width": 8}], "constraints": {"parameters": {"max": 5000}}}
    values = {"data": {"table": "table.parquet"}, "model": {"name": "mlp", "width": 256}, "training": {"max_epochs": 2}}
    folder, _ = run(tmp_path / "run", values | {"space": {"width": {"choice": [4, 8, 256]}}, "search": search})
    summary, model = search_status(folder.path), SavedModel.load(folder.winner)
    [member] = [each for each in summary["front"] if each["evaluation"] == summary["best"]["evaluation"]]
    assert not model.members and model.parameter_count == member["metrics"]["parameters"] <= 5000
    assert summary["goals"]["defaults"]["parameters"] > 5000
    assert 0 < member["metrics"]["prediction_ms"] < summary["goals"]["defaults"]["prediction_ms"]
    page = Page(folder.path)
    assert page.figures["The objectives against each other"].count("parameters (min)") == 2
    assert "The defaults can't win, with parameters" in page.text
