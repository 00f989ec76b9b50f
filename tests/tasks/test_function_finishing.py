"""How a function's winner is chosen and compared with its defaults."""

import csv
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks.harness import journal
from flocktune.orchestrator import InputError, export_folds, search_status, write_report
from flocktune.orchestrator.cli.results import format_summary
from flocktune.orchestrator.config.loading import build_config
from tests.tasks.driving import drive

FUNCTIONS = """
import os
import random

seen = set()

def exact(params, fold):
    return params["x"] ** 2 + fold

def noisy(params, fold):
    return exact(params, fold) + random.gauss(0, 0.01 + params["x"] / 50)

def foldless(params, seed):
    return params["x"] ** 2 + random.Random(seed).gauss(0, params["x"] / 50)

def lucky_once(params):
    first_time = params["x"] not in seen
    seen.add(params["x"])
    return -1 if params["x"] == 0.9 and first_time else params["x"] ** 2

def optional(params, epochs=10):
    return params["x"] + epochs

def keyword(params, *, fold=0):
    return params["x"] + fold

def fails_once_more(params):
    seen.add(len(seen))
    return float("nan") if len(seen) == 9 else params["x"]

def broken_leader(params):
    if params["x"] == 0.1 and len(seen) > 8 and not os.path.exists("mended"):
        return float("nan")
    seen.add(len(seen))
    return params["x"] + random.random() / 100

def unrepeatable(params):
    if params["x"] in seen:
        return float("nan")
    seen.add(params["x"])
    return params["x"] ** 2
"""
X = {"x": {"uniform": [0.1, 1]}}


@pytest.fixture
def configure(tmp_path):
    (tmp_path / "losses.py").write_text(FUNCTIONS)

    def config(function, defaults=None, space=X, **search):
        objective = {"function": f"losses.py:{function}", "mode": "min", "defaults": defaults}
        values = {"name": "any", "objective": objective, "space": space, "search": {"max_evaluations": 8} | search}
        return build_config(values, {}, "any.yaml", tmp_path)

    with chdir(tmp_path):
        yield config


def finish(config):
    keys = drive(config, "run")
    return search_status("run"), [key for key in keys if key.startswith("finish")]


def test_a_repeat_that_gives_the_same_score_is_the_last(configure):
    summary, repeats = finish(configure("exact", folds=2))
    assert repeats == [f"finish-{summary['best']['evaluation']}-0"]
    assert summary["best"]["score"] == pytest.approx(summary["best"]["params"]["x"] ** 2 + 0.5)
    assert not summary["confirmation"]["fresh_seeds"]


def test_one_finalist_without_defaults_is_not_run_again(configure):
    assert finish(configure("noisy", folds=2, finalists=1))[1] == []


def test_a_lucky_score_does_not_win(configure):
    summary, _ = finish(configure("lucky_once", points=[{"x": 0.9}]))
    assert journal(Path("run"), "finalists")[0]["evaluations"][0] == 0
    assert summary["best"]["score"] == pytest.approx(summary["best"]["params"]["x"] ** 2)
    assert summary["best"]["evaluation"] != 0


@pytest.mark.parametrize(("function", "folds", "runs"), [("noisy", 5, 5), ("foldless", 1, 3)])
def test_the_defaults_come_first_and_the_interval_is_that_of_scipy(configure, function, folds, runs):
    summary, _ = finish(configure(function, {"x": 0.95}))
    assert (summary["folds"], journal(Path("run"), "move")[0]["move"]["params"]) == (folds, {"x": 0.95})
    export_folds("run", "folds.csv")
    rows = [row for row in csv.DictReader(Path("folds.csv").read_text().splitlines()) if row["stage"] == "confirm"]
    winner, defaults = (
        [float(row["score"]) for row in rows if row["evaluation"] == str(number)]
        for number in (summary["best"]["evaluation"], 0)
    )
    assert len(set(winner)) == len(set(defaults)) == runs
    gain, expected = summary["confirmation"]["against_defaults"], stats.ttest_rel(winner, defaults)
    tried = len({row["evaluation"] for row in rows} - {"0"})
    assert (gain["low"], gain["high"]) == pytest.approx(expected.confidence_interval(1 - 0.05 / tried))
    assert summary["defaults"]["score"] == pytest.approx(sum(defaults) / runs)
    for output in (format_summary(summary, False), Path(write_report("run")).read_text()):
        assert f"difference is {gain['difference']:+.4g} (95% interval" in output.replace("&#39;", "'")


@pytest.mark.parametrize("function", ["exact", "noisy"])
def test_better_defaults_outside_the_space_are_said_to_be(configure, function):
    space = {"x": {"uniform": [0.5, 1], "when": {"kind": ["a"]}}, "kind": {"choice": ["a"]}, "epochs": 3}
    summary, _ = finish(configure(function, {"x": 0, "kind": "a", "epochs": 3}, space, folds=2))
    assert summary["defaults"]["params"] == {"x": 0, "kind": "a", "epochs": 3}
    assert summary["defaults"]["score"] == pytest.approx(0.5, abs=0.03)
    assert "The defaults are better" in format_summary(summary, False)
    assert "The defaults are better" in Path(write_report("run")).read_text()


def test_unbeaten_defaults_win_with_the_score_of_all_their_folds(configure):
    summary, _ = finish(configure("exact", {"x": 0.1}, folds=3, strategy="random"))
    assert (summary["best"]["evaluation"], summary["best"]["score"]) == (0, pytest.approx(1.01))
    assert "nothing better than the defaults" in format_summary(summary, False)


def test_if_every_repeat_fails_the_search_decides(configure):
    summary, _ = finish(configure("unrepeatable", strategy="random"))
    assert summary["best"]["score"] == min(each["score"] for each in journal(Path("run"), "tell"))
    assert (summary["state"], summary["confirmation"]["fresh_seeds"]) == ("finished", False)


def test_a_failed_repeat_is_not_taken_for_noise(configure):
    summary, repeats = finish(configure("fails_once_more", points=[{"x": 0.1}]))
    assert (summary["best"]["evaluation"], len(repeats), summary["confirmation"]["fresh_seeds"]) == (0, 2, False)


def test_a_finalist_that_fails_is_named_and_a_resume_tries_it_again(configure):
    config = configure("broken_leader", {"x": 0.9}, points=[{"x": 0.1}], finalists=2)
    summary, _ = finish(config)
    text = format_summary(summary, False)
    assert "A run of evaluation 1 failed at the end, which left it out (score is nan" in text
    assert "The search found nothing" not in text
    Path("mended").touch()
    assert finish(config)[0]["best"]["params"] == {"x": 0.1}


def test_a_leader_that_lacks_folds_gets_them_to_be_compared(configure):
    summary, _ = finish(configure("exact", {"x": 2}, max_folds=3))
    gain = summary["confirmation"]["against_defaults"]
    assert gain["difference"] == pytest.approx(summary["best"]["params"]["x"] ** 2 - 4)


@pytest.mark.parametrize(("function", "score"), [("optional", 10.5), ("keyword", 2.5)])
def test_only_a_parameter_that_is_meant_for_the_fold_gets_it(configure, function, score):
    summary, _ = finish(configure(function, {"x": np.float32(0.5)}, max_evaluations=1, strategy="random"))
    assert summary["best"]["score"] == summary["defaults"]["score"] == score


def test_folds_for_a_parameter_that_may_not_be_meant_for_them_are_refused(configure):
    with pytest.raises(InputError, match="'epochs' has a default"):
        finish(configure("optional", folds=3))


@pytest.mark.parametrize(
    ("defaults", "cause"), [({}, "x: no value given"), ({"x": 0.5, "y": 1}, "y is not searched; expected x")]
)
def test_wrong_defaults_are_refused(configure, defaults, cause):
    with pytest.raises(InputError, match=f"objective.defaults: {cause}"):
        finish(configure("exact", defaults))
