"""What the simulated benchmarks share: which traces a figure takes, and what it says of those that are missing."""

import pytest

from benchmarks.comparison import cache
from benchmarks.comparison.ratios import Contest, ratios
from benchmarks.comparison.results import Results
from benchmarks.comparison.suite import Plan, Suite
from benchmarks.swarm.overhead import Case, measure_overhead

PLANS = [Plan("guided", 40, 10), Plan("peer", 10, 10), Plan("peer", 20, 10), Plan("short", 10, 10)]
SUITE = Suite("toy", ["family"], [4], [1, 10, 20, 40], PLANS, ["guided"], simulate=None)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path)


def store(plan, numbers, **trace):
    for run in SUITE.runs():
        if run.plan == plan and run.number in numbers:
            cache.cached(run.key, lambda: {"trace": trace})


def row(budget, measure="seen"):
    contest = Contest("", ["peer", "short"], [budget], 0.5, measure=measure)
    return ratios(Results(SUITE, SUITE.runs()), contest).splitlines()[-1]


def test_a_figure_says_what_is_missing():
    assert "| not cached |" in row(20)
    store(PLANS[0], range(10), seen=[4, 2, 1, 0])
    store(PLANS[2], [0, 1, 2, 7], seen=[4, 3, 2])
    assert "| 0.50 (0.50–0.50) |" in row(20)
    assert "| peer: only 3 cached; short: not run this far |" in row(20)
    assert "peer: not cached" in row(10)  # that budget has a plan of its own


def test_a_peer_that_has_finished_no_job_gives_no_ratio():
    store(PLANS[0], range(10), finished=[0, -1, -2, -3], finished_jobs=[0, 1, 2, 3])
    store(PLANS[2], range(10), finished=[0, 0, 0], finished_jobs=[0, 0, 0])
    assert "| 20 | none finished |" in row(20, "finished")


def test_tuning_and_held_out_tasks_are_apart_and_only_our_keys_follow_the_code():
    assert {run.index % 2 for run in SUITE.runs()} == {1}
    assert {run.index % 2 for run in SUITE.runs(tuning=True)} == {0}
    assert {run.plan.entrant for run in SUITE.runs() if cache.core_version() in run.key} == {"guided"}


@pytest.mark.parametrize("case", [Case("smooth", 30, max_steps=9), Case("smooth", 30, folds=1, objectives=4)])
def test_overhead_is_measured_with_steps_and_with_objectives(case):
    cost = measure_overhead(case)
    assert cost.milliseconds_per_fold > 0
    assert (cost.milliseconds_per_report > 0) == bool(case.max_steps)
