"""Times MLflow's UI in Chromium on a search of 3,000 evaluations with synthetic scores, and the mirror that fills it.

python -m benchmarks.mlflow_ui [--evaluations N] [--screenshots FOLDER]
python -m benchmarks.mlflow_ui --writers    # only writes 300, to the SQLite file and through MLflow's client
"""

import argparse
import math
import random
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from benchmarks.harness import FLOCKTUNE, answers, free_port, launch, wait_until, write_config
from flocktune.orchestrator.analysis.summary import search_status
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.config.uris import sqlite_uri
from flocktune.orchestrator.service.preparation import build_study, prepare
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for
from flocktune.orchestrator.tracking import sqlite_writer
from flocktune.orchestrator.tracking.location import default_uri
from flocktune.orchestrator.tracking.mirror import SearchMirror
from flocktune.orchestrator.tracking.store import open_client
from flocktune.orchestrator.tracking.ui import SEARCHES_VIEW, run_page, view_page
from flocktune.orchestrator.tracking.views import evaluations_view

SPACE = {"weights": {"simplex": ["a", "b", "c"]}, "rate": {"loguniform": [1e-5, 1e-1]}}
OTHER_METRICS = ("accuracy", "precision", "recall", "macro_f1", "micro_f1", "weighted_f1", "auc", "loss", "epochs")
CHROMIUM = shutil.which("chromium")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# As after a first visit, when MLflow no longer opens its assistant over a third of the window.
RETURNING_USER = "window === top && localStorage.setItem('mlflow.assistant.fab.autoOpenedOnFirstLoad_v1', 'true')"


def synthetic_search(run_dir, evaluations, folds, *, name="test", objective=None, other_metrics=(), **search):
    """The run folder of a finished search of an own objective, whose scores are drawn here. It needs no Ray."""
    with tempfile.TemporaryDirectory() as project:
        Path(project, "drawn.py").write_text("def score(params, fold): raise NotImplementedError")
        search = {"strategy": "classic", "folds": folds, "max_evaluations": evaluations, **search}
        objective = {"function": "drawn.py:score", **(objective or {})}
        config = load_config(
            write_config(Path(project), name=name, objective=objective, space=SPACE, search=search), {}
        )
        prepared = prepare(task_for(config), "").record
    folder, rng = RunFolder(run_dir), random.Random(0)
    folder.create(config.stored())
    recorder = Recorder(folder, folder.read()[0])
    recorder.append({"kind": "driver", "config": config.stored(), "versions": {}, "works": True})
    recorder.append(prepared)
    recorder.append({"kind": "working"})
    study = build_study(config, prepared, on_record=recorder.append)
    while job := study.ask():
        distance = (job.params["weights"]["a"] - 0.6) ** 2 + (math.log10(job.params["rate"]) + 3) ** 2 / 10
        score = rng.gauss(1 - study.problem.sign * distance, 0.02)
        study.tell(job, score, dict.fromkeys([config.objective.metric, *other_metrics], score))
    recorder.append({"kind": "finalists", "evaluations": [each.number for each in study.ranking(3)]})
    recorder.append({"kind": "winner", "evaluation": study.best.number})
    recorder.append({"kind": "ending", "state": "finished"})
    recorder.commit()
    recorder.close()
    folder.unlock()
    return folder


@contextmanager
def served(runs):
    """The address of `flocktune ui`."""
    port = free_port()
    with launch(FLOCKTUNE, "ui", runs, "--port", port, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.terminate()


@contextmanager
def chromium(address):
    """A browser context that reaches nothing but `address`."""
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS, only_loopback])
        context = browser.new_context(base_url=address, viewport={"width": 1600, "height": 1000})
        context.add_init_script(RETURNING_USER)
        context.set_default_timeout(90_000)
        yield context


def views_of(folder):
    """Each view's address, and what shows once it has loaded."""
    mlflow, state = search_status(folder.path)["mlflow"], folder.read()[0]
    experiment, run, best = mlflow["experiment_id"], mlflow["run_id"], f"text=evaluation-{state.winner:05}"
    return {
        "the experiment": (f"#/experiments/{experiment}?workflowType=machine_learning", ".ag-row >> text=large"),
        "searches": (view_page(experiment, SEARCHES_VIEW), ".ag-row >> text=large"),
        "searches' charts": (view_page(experiment, SEARCHES_VIEW, charts=True), ".scatterlayer .js-line"),
        "the search's run": (run_page(experiment, run), "text=Parallel coordinates"),
        "evaluations, best first": (view_page(experiment, evaluations_view(state)), best),
        "parallel coordinates": (view_page(experiment, evaluations_view(state), charts=True), ".parcoords .dimension"),
        "the report": (run_page(experiment, run, "/artifacts/report.html"), "iframe#html"),
    }


def compare_writers(runs, evaluations=300):
    folder = synthetic_search(runs / "search", evaluations, 5, other_metrics=OTHER_METRICS)
    for name, revisions in {"sqlite_writer": sqlite_writer.TESTED_REVISIONS, "client": ()}.items():
        open_client(uri := sqlite_uri(store := runs / f"{name}.db"))
        mirror = SearchMirror(uri, folder)
        for record in folder.read()[1]:
            mirror.apply(record)
        commits, started = commits_of(store), time.process_time()
        with patch.object(sqlite_writer, "TESTED_REVISIONS", revisions):
            mirror.write_runs(final=False)
        cpu, commits = time.process_time() - started, commits_of(store) - commits
        print(f"{name}: {1000 * cpu / evaluations:.1f} ms of CPU and {commits / evaluations:.2f} commits an evaluation")


def commits_of(store):
    """The change counter in SQLite's file header."""
    return int.from_bytes(store.read_bytes()[24:28])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=3000)
    parser.add_argument("--screenshots", type=Path)
    parser.add_argument("--writers", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as runs:
        if options.writers:
            compare_writers(Path(runs))
            return
        sizes = {"small": 100, "large": options.evaluations}
        for name, size in sizes.items():
            folder = synthetic_search(Path(runs, name), size, 5, other_metrics=OTHER_METRICS)
            open_client(uri := default_uri(folder))
            started = time.perf_counter()
            SearchMirror(uri, folder).sync(final=True)
            print(f"{time.perf_counter() - started:5.1f} s  mirroring {size} evaluations of 5 folds, with the report")
        with served(runs) as address, chromium(address) as context:
            print("Until each view shows its content, the median of 3 loads in a new tab:")
            for title, (page_address, content) in views_of(folder).items():
                seconds = []
                for _ in range(3):
                    with context.new_page() as page:
                        started = time.perf_counter()
                        page.goto(page_address)
                        page.locator(content).first.wait_for()
                        seconds.append(time.perf_counter() - started)
                        if options.screenshots:
                            page.screenshot(path=options.screenshots / f"{title}.png")
                print(f"{median(seconds):5.1f} s  {title}", flush=True)


if __name__ == "__main__":
    main()
