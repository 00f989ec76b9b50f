"""Whole searches on this machine's GPU, through the command line and Ray.

python -m benchmarks.gpu_search RAVDESS_TABLE [--evaluations N]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.harness import (
    FLOCKTUNE,
    descendants,
    flocktune,
    journal,
    kill,
    launch,
    summary_of,
    wait_until,
    write_config,
)
from flocktune.trainer.data.synthetic import write_synthetic_table


def show(title, summary, started):
    epochs = sum(record["metrics"]["epochs"] for record in journal(summary["run_dir"], "tell"))
    figures = {key: summary[key] for key in ("state", "evaluations", "failed_evaluations", "folds_trained", "seconds")}
    figures |= {"wall": round(time.monotonic() - started), "epochs": epochs, "workers": summary["workers"]}
    figures |= {"score": summary["best"]["score"], "defaults": summary["defaults"]["score"]}
    print(
        title,
        json.dumps(figures | {"mlflow": summary["mlflow"]["error"] or summary["mlflow"]["up_to_date"]}),
        flush=True,
    )


def halves_killed_and_resumed(folder, table):
    config = write_config(folder, data={"table": str(table)}, cluster={"gpus_per_worker": 0.5})
    print(flocktune("doctor", config, cwd=folder).stdout, flush=True)
    started, run = time.monotonic(), folder / "halves"
    with launch(FLOCKTUNE, "search", config, "--run-dir", run) as driver:
        wait_until(lambda: len(journal(run, "tell")) > 100 or driver.poll() is not None)
        kill([driver, *descendants(driver)])
    reported = journal(run, "tell")
    show("RAVDESS at width 512, two half GPUs, killed once:", summary_of("resume", run), started)
    told = [(record["evaluation"], record["fold"]) for record in journal(run, "tell")]
    assert journal(run, "tell")[: len(reported)] == reported
    assert len(told) == len(set(told))


def sequences(folder, evaluations):
    table = folder / "sequences.parquet"
    write_synthetic_table(table, 23_000, speakers=50, features=(768, 512, 768), frames=(16, 16, 16), ragged=False)
    config = write_config(folder, data={"table": str(table)}, search={"max_evaluations": evaluations})
    started = time.monotonic()
    show("Synthetic sequences of MOSEI's size:", summary_of("search", config, "--run-dir", folder / "run"), started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--evaluations", type=int, default=0, help="of a further search, on a large synthetic table")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        halves_killed_and_resumed(Path(scratch), options.table.absolute())
        if options.evaluations:
            sequences(Path(scratch), options.evaluations)
