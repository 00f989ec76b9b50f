import shutil
import threading

import pytest

from benchmarks.harness import journal
from flocktune.orchestrator import export_folds, resume_search, run_search, search_status
from tests.searches.projects import moves, objective_project


def test_the_example_objective_runs_and_warm_starts_another_search(tmp_path, pytestconfig):
    config = shutil.copytree(pytestconfig.rootpath / "examples/own_objective", tmp_path / "project") / "search.yaml"
    stages = set()
    first = run_search(config, tmp_path / "first", {"search.max_evaluations": 12}, lambda now: stages.add(now.stage))
    assert first["best"]["score"] > 0.9
    assert "searching" in stages
    assert search_status(tmp_path / "first") == first == resume_search(tmp_path / "first")
    assert export_folds(tmp_path / "first", tmp_path / "folds.csv") == first["folds_trained"]

    point = {"weights": {"ridge": 1, "bayes": 0, "neighbours": 0}, "alpha": 1e-1, "neighbours": 3}
    search = {"warm_start": str(tmp_path / "first"), "points": [point], "max_evaluations": None, "max_time": "2s"}
    second = run_search(config, tmp_path / "second", {f"search.{key}": value for key, value in search.items()})
    assert journal(tmp_path / "second", "prepared")[0]["points"][:2] == [point, first["best"]["params"]]
    assert moves(tmp_path / "second")[0]["params"] == point
    assert (second["state"], second["best"]["folds"]) == ("finished", 5)


def test_an_error_in_the_progress_callback_stops_the_search_before_its_folder_is_free(tmp_path, capfd):
    def fail_once_under_way(progress):
        if progress.folds:
            raise BrokenPipeError

    config = objective_project(tmp_path, max_evaluations=100_000)
    with pytest.raises(BrokenPipeError):
        run_search(config, tmp_path / "run", on_progress=fail_once_under_way)
    assert journal(tmp_path / "run")[-1]["state"] == search_status(tmp_path / "run")["state"] == "interrupted"
    assert "flocktune-driver" not in {thread.name for thread in threading.enumerate()}
    assert "Number of trials" not in capfd.readouterr().out
