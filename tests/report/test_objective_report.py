"""The report of a user's own objective, whose truth is known."""

import csv
import math
import subprocess
import sys
import zlib

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from flocktune.orchestrator.analysis.advice import bound_hints
from flocktune.orchestrator.analysis.scores import Scores
from flocktune.orchestrator.analysis.summary import summarize
from flocktune.orchestrator.analysis.verdict import verdict
from flocktune.orchestrator.cli.main import main
from flocktune.orchestrator.cli.results import format_summary
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.report.axes import DrawnScores
from flocktune.orchestrator.report.export import export_folds
from flocktune.orchestrator.report.page import render_report
from flocktune.orchestrator.report.parameters import ternary_places
from flocktune.orchestrator.storage.experiment_folder import ExperimentFolder, Plan, Row
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.search_spaces import Choice, Integer, LogUniform, Simplex, Space, Uniform
from tests.report.searches import OBJECTIVE, Page, run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

UNIT = {"uniform": [0, 1]}
CUBE = {"x": UNIT, "y": UNIT, "z": UNIT}


def search(path, space, score, mode="max", stop=lambda state: False, **settings):
    settings = {"max_evaluations": 40, "folds": 2, **settings}
    return run(path, {"objective": OBJECTIVE | {"mode": mode}, "space": space, "search": settings}, score, stop)


def noise(params, fold):
    return np.random.default_rng(zlib.crc32(repr((params, fold)).encode())).normal()


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_importances_and_fold_corrections_recover_a_known_function(tmp_path, mode, sign):
    def score(params, fold):
        return sign * (2 * params["x"] + params["y"] + 0.5 * fold + 0.01 * noise(params, fold))

    _, state = search(tmp_path, CUBE, score, mode, max_evaluations=100)
    scores = Scores(state)
    assert scores.importances == pytest.approx({"x": 0.8, "y": 0.2, "z": 0}, abs=0.08)
    raced = [each for each in scores.evaluations if len(each.scores) == 1]
    truth = [(score(each.params, 0) + score(each.params, 1)) / 2 for each in raced]
    assert scores.of(raced) == pytest.approx(truth, abs=0.06)
    page = Page(tmp_path)
    assert f"Racing saved {200 - len(state.history.ended)} folds" in page.text
    assert "x is 1, on its upper bound" in page.text
    assert {"max": "Higher is better", "min": "Lower is better"}[mode] in page.text


def test_pure_noise_gets_no_importances(tmp_path):
    search(tmp_path, CUBE, noise, max_evaluations=100)
    assert "Parameter importance is left out: the scores differ by little more than their noise" in Page(tmp_path).text


@pytest.mark.parametrize("penalty", [1e4, 1e308])
def test_penalties_and_failures_do_not_flatten_the_charts(tmp_path, penalty):
    def score(params, fold):
        if params["z"] > 0.9:
            raise ValueError("<b>too deep</b>")
        return penalty * (1 + params["y"] / 2) if params["x"] > 0.3 else params["y"]

    _, state = search(tmp_path, CUBE, score, "min", strategy="random", max_evaluations=60)
    assert 0.5 < DrawnScores(state).worst_shown <= 1
    page, failed = Page(tmp_path), sum(each.failed for each in state.history.evaluations)
    assert page.tables[f"{failed} evaluations failed"][1] == ["ValueError: <b>too deep</b>", str(failed)]
    assert "Triangles lie beyond the edge" in page.text


@pytest.mark.parametrize(
    ("space", "settings", "swarm"),
    [
        ({"w": {"simplex": ["a", "b"]}, "x": UNIT}, {"strategy": "classic", "particles": 5}, {"Along w.a"}),
        (
            {"w": {"simplex": list("abcde"), "floor": 0.1}, "v": {"simplex": list("abc")}, "one": {"simplex": ["a"]}},
            {"strategy": "grey-wolf", "particles": 5},
            {"On the simplex of w", "On the simplex of v"},
        ),
        ({"kind": {"choice": [None, True, "a", [1, 2], {"b": 1}]}, "fixed": 3}, {"folds": 1}, {"Along kind"}),
        ({"n": {"integer": [0, 2**40]}}, {"folds": 12, "max_evaluations": 3}, {"Along n"}),
        ({"n": {"choice": list(range(50))}}, {"max_evaluations": 1}, {"Along n"}),
        ({"x": {"uniform": [-1e300, 1e300]}}, {"max_evaluations": 12}, {"Along x"}),
        ({"x": {"loguniform": [2e-300, 3e-300]}}, {"max_evaluations": 12}, {"Along x"}),
        ({"only": {"choice": [1]}}, {}, set()),
    ],
)
def test_any_space_has_a_report(tmp_path, space, settings, swarm):
    folder, state = search(tmp_path, space, noise, **settings)
    page = Page(tmp_path)
    assert {title for title in page.figures if title.startswith(("Along", "On the"))} == swarm
    assert f"is evaluation {state.winner}, with score" in verdict(folder, state)


@pytest.mark.parametrize("constant", [0.0, -1e308])
def test_equal_scores_have_a_report(tmp_path, constant):
    search(tmp_path, {"w": {"simplex": list("abc")}, "x": UNIT}, lambda params, fold: constant, max_evaluations=12)
    assert "On the simplex of w" in Page(tmp_path).figures


def test_a_search_without_a_score_has_a_report(tmp_path):
    RunFolder(tmp_path / "new").create(
        Config.from_stored({"name": "a", "objective": OBJECTIVE, "space": CUBE}).stored()
    )
    search(
        tmp_path / "bad", CUBE, lambda params, fold: math.nan, stop=lambda state: state.history.ended, max_evaluations=4
    )
    assert "has no result yet" in Page(tmp_path / "new").text
    assert Page(tmp_path / "bad").tables["4 evaluations failed"][1] == ["the score is nan", "4"]


def test_names_stay_text_in_the_page_and_in_csv(tmp_path):
    names = ["<img src=x>", "$a_$", "声\x00"]
    space = {"=w": {"simplex": names}, "{{ x }}": {"choice": ["=1+1", "@a", "-b"]}}
    search(tmp_path, space, noise, max_evaluations=12)
    page = Page(tmp_path)
    assert "img" not in page.tags
    assert {*names[:2], "声 "} <= set(page.figures["On the simplex of =w"])
    assert {"{{ x }}", "=1+1"} <= set(page.figures["Slices"])
    export_folds(tmp_path, tmp_path / "folds.csv")
    with (tmp_path / "folds.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert "params.=w.$a_$" in rows[0]
    assert {row["params.{{ x }}"] for row in rows} == {"'=1+1", "'@a", "'-b"}


def test_the_page_stays_small_at_thirty_thousand_evaluations(tmp_path):
    space = {"w": {"simplex": list("abc")}, **{f"x{index}": UNIT for index in range(12)}}
    folder, state = search(tmp_path, space, noise, folds=1, max_evaluations=1, stop=lambda state: state.history.ended)
    searched, rng = Scores(state).space, np.random.default_rng(0)
    for number, position in enumerate(searched.sample(rng, 30_000), 1):
        move = {"particle": number % 300, "iteration": number // 300, "position": position, "velocity": position}
        job = {"time": state.updated + 1, "fold": 0, "evaluation": number}
        state.apply(job | {"kind": "move", "move": move | {"params": searched.decode(position)}})
        state.apply(job | {"kind": "tell", "score": float(position[5] + 0.1 * rng.normal()), "metrics": {}})
    page = render_report(folder, state)
    assert "400 of the 30,001 evaluations" in page
    assert len(page) < 1_000_000
    assert next(iter(Scores(state).importances)) == "x2"


def test_a_points_height_over_each_side_is_the_opposite_corners_weight():
    weights = np.random.default_rng(0).dirichlet([1, 1, 1], 5)
    points, corners = ternary_places(weights), ternary_places(np.eye(3))
    for index in range(3):
        start, end = corners[index - 1], corners[index - 2]
        heights = np.abs((points - start) @ [(end - start)[1], -(end - start)[0]])
        assert heights == pytest.approx(weights[:, index] * math.sqrt(3) / 2)


@pytest.mark.parametrize(
    ("parameter", "value", "hint"),
    [
        (Uniform(0, 1), 0.5, None),
        (Uniform(0, 1), 0.99, "near its upper bound of 1"),
        (LogUniform(1e-5, 1), 1e-4, None),
        (LogUniform(1e-5, 1), 1e-5, "on its lower bound"),
        (Integer(1, 4), 4, "on its upper bound"),
        (Integer(0, 1), 1, None),
        (Choice([32, 16, 64]), 16, "on its lower bound"),
        (Choice(["a", "b", "c"]), "a", None),
        (Simplex(["a", "b"], 0.1), {"a": 0.1, "b": 0.9}, "p.a is 0.1, at or near its floor"),
    ],
)
def test_a_value_on_a_bound_gets_a_hint(parameter, value, hint):
    assert [hint in each for each in bound_hints(Space({"p": parameter}), {"p": value})] == [True] * bool(hint)


def test_the_command_loads_no_torch_ray_or_mlflow_and_ignores_a_users_matplotlibrc(tmp_path):
    search(tmp_path / "run", CUBE, noise, max_evaluations=3)
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nsvg.fonttype: path\n")
    code = (
        "import sys; from flocktune.orchestrator.cli.main import main; main(['report', 'run'], standalone_mode=False);"
        "assert not {'torch', 'ray', 'mlflow'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == f"{tmp_path / 'run/report.html'}\n"
    assert ">Folds trained</text>" in (tmp_path / "run/report.html").read_text()


def test_status_loads_no_heavy_library(pytestconfig):
    code = (
        "import sys; from flocktune.orchestrator.cli.main import main\n"
        "for name in ('search', 'ablation'): main(['status', name], standalone_mode=False)\n"
        "sys.exit(' '.join({'numpy', 'scipy', 'pyarrow', 'torch', 'ray', 'mlflow'} & set(sys.modules)) or None)"
    )
    released = pytestconfig.rootpath / "tests/fixtures/release-0.2.0"
    result = subprocess.run([sys.executable, "-c", code], cwd=released, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Winner" in result.stdout


def test_the_page_and_the_summary_count_a_reopened_evaluation_alike(tmp_path):
    folder, state = search(
        tmp_path, CUBE, lambda params, fold: math.nan, stop=lambda state: state.history.ended, max_evaluations=4
    )
    state.apply({"kind": "reopen", "evaluations": [0], "time": state.updated})
    assert summarize(folder, state, running=False)["evaluations"] == 3
    assert "It has made 3 evaluations." in verdict(folder, state)
    assert " · 3 evaluations · " in render_report(folder, state)


def test_untuned_defaults_need_no_test_part(tmp_path):
    folder, state = search(tmp_path, CUBE, noise, max_evaluations=1)
    state.prepared["defaults"] = {"params": state.history.evaluations[0].params, "evaluation": 0}
    page, text = render_report(folder, state), format_summary(summarize(folder, state, running=False), as_json=False)
    assert "Evaluation 0 (winner, defaults)" in page
    assert "Winner: evaluation 0 (the untuned defaults)" in text
    assert "no test part behind it" in page
    assert "test J" not in text


def test_the_command_refuses_what_is_no_search(tmp_path):
    experiment = ExperimentFolder(tmp_path / "experiment")
    experiment.write_header("id", 0, {})
    experiment.write_plan(Plan([Row("full", "full", [], {}, {}, {}, [])], []))
    for path, words in ((tmp_path, "is not a run folder"), (experiment.path, "rows/full-0")):
        result = CliRunner().invoke(main, ["report", str(path)])
        assert (result.exit_code, words in result.output) == (2, True)
        assert not (path / "report.html").exists()


def test_a_conditional_and_nested_space_is_drawn_exported_and_warm_starts_another(tmp_path):
    space = {
        "net": {
            "kind": {"choice": ["deep", "mixed"]},
            "units": {"integer": [2, 500], "log": True, "when": {"net.kind": "deep"}},
        },
        "mix": {"simplex": list("abcd"), "when": {"net.kind": "mixed"}},
        "smoothing": {"uniform": [0, 0.3], "step": 0.05},
    }
    search = {"max_evaluations": 20, "folds": 1, "points": [{"net": {"kind": "deep", "units": 500}, "smoothing": 0.15}]}
    values = {"objective": OBJECTIVE, "space": space, "search": search}
    folder, state = run(tmp_path / "run", values, lambda params, fold: params["net"].get("units", 0))
    assert state.history.evaluations[0].params == search["points"][0]
    page = Page(folder.path)
    assert {"net.units", "mix.a", "100", "0.1"} <= set(page.figures["Slices"])
    assert "net.units is 500, on its upper bound" in page.text
    export_folds(folder.path, tmp_path / "folds.parquet")
    for row in pq.read_table(tmp_path / "folds.parquet").to_pylist():
        assert (row["params.net.units"] is None) == (row["params.net.kind"] == "mixed") != (row["params.mix.a"] is None)
    warm = values | {"search": {"max_evaluations": 1, "folds": 1, "warm_start": str(folder.path)}}
    assert run(tmp_path / "warm", warm, lambda *_: 0)[1].history.evaluations[0].params["net"]["units"] == 500
