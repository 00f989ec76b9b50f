"""A breakdown stops a search, and a part of the space that fails doesn't."""

import itertools
import traceback

import pytest

from flocktune.orchestrator import Evaluation, search_status
from flocktune.orchestrator.core.history import commonest_causes
from flocktune.orchestrator.service.failures import Backoff
from flocktune.trainer.errors import SearchError
from tests.report.searches import OBJECTIVE, run

PLANE = {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}}


def search(path, score, space=PLANE, seed=0, **settings):
    return run(path, {"objective": OBJECTIVE, "space": space, "seed": seed, "search": settings}, score)[1]


def breaking_after(calls):
    count = itertools.count()

    def score(params, fold):
        if next(count) >= calls:
            raise ValueError(f"the mount is gone\n(after {next(count)} tries)")
        return params["x"]

    return score


@pytest.mark.parametrize("strategy", ["guided", "random", "classic"])
@pytest.mark.parametrize(("folds", "calls"), [(1, 5), (3, 40)])
def test_a_search_that_breaks_down_stops_until_it_is_mended(tmp_path, strategy, folds, calls):
    settings = {"strategy": strategy, "folds": folds, "max_evaluations": 60}
    with pytest.raises(SearchError, match=r"in a row failed(?s:.*)Traceback(?s:.*)the mount is gone\n\(after"):
        search(tmp_path, breaking_after(calls), **settings)
    assert search_status(tmp_path)["commonest_failure"]["message"].startswith("ValueError: the mount is gone\n(after")
    for _ in range(7):  # enough to spend the budget
        with pytest.raises(SearchError):
            search(tmp_path, breaking_after(0), **settings)
    state = search(tmp_path, lambda params, fold: params["x"], **settings)
    assert (state.finished, state.history.failed, len(state.history.evaluations)) == (True, set(), 60)


@pytest.mark.parametrize(("strategy", "max_folds", "calls"), [("guided", 40, 32), ("classic", 50, 5)])
def test_a_breakdown_too_near_the_end_for_ten_failures_stops_it_too(tmp_path, strategy, max_folds, calls):
    with pytest.raises(SearchError, match="in a row failed"):
        search(tmp_path, breaking_after(calls), strategy=strategy, max_folds=max_folds)
    assert len(search(tmp_path, lambda params, fold: 1.0, strategy=strategy, max_folds=max_folds).history.failed) == 0


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("begins_at", [7, 19])
def test_an_outage_of_a_few_seconds_costs_no_evaluation(tmp_path, folds, begins_at):
    ticks, calls, outage = itertools.count(step=0.001), itertools.count(), []

    def score(params, fold):
        if next(calls) == begins_at:
            outage.append(next(ticks))
        if outage and next(ticks) < outage[0] + 5:
            raise ValueError("the store is down")
        return params["x"]

    values = {"objective": OBJECTIVE, "space": PLANE, "search": {"folds": folds, "max_evaluations": 20}}
    state = run(tmp_path, values, score, clock=ticks.__next__)[1]
    assert (state.finished, state.history.failed) == (True, set())
    assert state.history.retries


def test_an_error_that_waiting_did_not_cure_is_not_waited_for_again():
    now = [0.0]
    backoff, pauses = Backoff(lambda: now[0]), []
    for key in "ab":
        for is_retried in (True, True, True, False):
            backoff.note_error(key, f"out of memory at {now[0]}", is_retried)
            pauses.append(backoff.is_pausing)
            now[0] += 60
    assert pauses == [False, True, True] + [False] * 5


def test_a_leader_that_an_error_cost_a_fold_gets_a_last_chance(tmp_path):
    errors = iter([True] * 4 + [False])

    def score(params, fold):
        if params["x"] == 1 and fold == 2 and next(errors):
            raise ValueError("the store is down")
        return float(params == {"x": 1, "y": 0})

    points = [{"x": 1, "y": 0}]
    state = search(tmp_path, score, strategy="random", folds=3, max_evaluations=8, points=points)
    assert (state.winner, state.history.failed) == (0, set())


def only_where(works):
    def score(params, fold):
        if not works(params):
            raise ValueError("out of memory")
        return params["y"]

    return score


@pytest.mark.parametrize("seed", range(2))
def test_a_space_that_mostly_fails_is_searched_to_the_end(tmp_path, seed):
    settings = {"strategy": "random", "folds": 1, "max_evaluations": 300, "retries": 0}
    state = search(tmp_path, only_where(lambda params: params["x"] < 0.3), seed=seed, **settings)
    outcomes = "".join(".x"[each.failed] for each in state.history.evaluations)
    assert state.finished
    assert "x" * 10 in outcomes


def test_a_grid_whose_failing_points_come_last_is_finished(tmp_path):
    grid = {"x": {"integer": [1, 10]}, "y": {"integer": [1, 8]}}
    for _ in range(2):
        state = search(tmp_path, only_where(lambda params: params["x"] <= 6), grid, folds=1)
        assert (state.finished, len(state.history.failed)) == (True, 32)


def test_errors_that_differ_in_their_numbers_are_one_cause_and_keep_every_line():
    def failure(error):
        try:
            raise error from KeyError("first")
        except Exception:
            return Evaluation(0, 0, 0, [], [], {}, errors={0: traceback.format_exc()})

    memory = [MemoryError(f"tried to allocate {size} GiB\n  see the notes") for size in (1.5, 20, 3)]
    first, second = commonest_causes(map(failure, [OSError("gone"), OSError("gone"), *memory]))
    assert (first["message"], first["evaluations"]) == ("MemoryError: tried to allocate 1.5 GiB\n  see the notes", 3)
    assert (second["message"], second["evaluations"]) == ("OSError: gone", 2)
    assert "KeyError: 'first'" in first["error"]
