import json
import shutil
import signal
from types import SimpleNamespace

import pytest

from benchmarks.harness import (
    FLOCKTUNE,
    alive,
    descendants,
    flocktune,
    journal,
    launch,
    summary_of,
    wait_until,
    write_config,
)
from flocktune.orchestrator import experiment_status
from flocktune.trainer.data.synthetic import write_synthetic_table


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "table.parquet"
    write_synthetic_table(path, rows=360, signal=2)
    return path


@pytest.fixture(scope="session")
def story(tmp_path_factory, table, empty_store):
    """One ablation through the command line, on real Ray and MLflow: stopped in its second row, then resumed."""
    folder = tmp_path_factory.mktemp("project")
    run = folder / "runs/ablation"
    run.parent.mkdir()
    shutil.copy(empty_store, run.parent)
    config = write_config(
        folder,
        data={"table": str(table)},
        model={"width": 16},
        training={"max_epochs": 8, "learning_rate": 0.01},
        search={"max_evaluations": 2, "folds": 2, "finalists": 1},
        cluster={"workers": 1},
        experiment={"ablations": ["without visual"]},
    )
    with launch(FLOCKTUNE, "ablate", config, "--run-dir", run, "--json") as driver:
        wait_until(lambda: journal(run / "rows/without-visual-0", "prepared"))
        driver.send_signal(signal.SIGSTOP)  # so that it is still at this row when the second driver has given up
        running, processes = experiment_status(run), descendants(driver)
        second_driver = flocktune("resume", run)
        driver.send_signal(signal.SIGTERM)
        driver.send_signal(signal.SIGCONT)
        stopped = json.loads(driver.communicate()[0])
    wait_until(lambda: not alive(processes))
    first_row = journal(run / "rows/full-0")
    summary = summary_of("resume", run)
    return SimpleNamespace(**locals())
