import threading

import pytest

from benchmarks.harness import journal
from flocktune.orchestrator import run_search, search_status
from tests.searches.projects import objective_project


@pytest.mark.usefixtures("runs")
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
