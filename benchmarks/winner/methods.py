"""Each method's predictions for the test part of one split, with the CPU time that it took."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load, load_file

from benchmarks.harness import FLOCKTUNE, descendants, flocktune, launch
from benchmarks.winner.simple_models import SIMPLE_MODELS, joined_features, tuned_predictions
from flocktune.orchestrator import search_status
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.jobs import TEST_PROBABILITIES_FILE, TrainingJob
from flocktune.trainer.settings import DataSettings, ModelSettings, TrainingSettings

AUTOGLUON_PYTHON = Path(sys.prefix).with_name(".venv-autogluon") / "bin" / "python"


@dataclass(frozen=True)
class Case:
    table: Path
    seed: int

    @cached_property
    def dataset(self):
        return prepare_dataset(DataSettings(self.table), 5, self.seed)

    def run_dir(self, method):
        return self.table.parent / "runs" / f"{self.table.stem}-{self.seed}-{method}"

    def result(self, method, compute=True):
        """Kept on disk, so that the benchmark goes on where it was stopped."""
        path = self.table.parent / "results" / f"{self.run_dir(method).name}.npz"
        if compute and not path.exists():
            probabilities, seconds = METHODS[method](self)
            path.parent.mkdir(exist_ok=True)
            np.savez(path, probabilities=probabilities, seconds=seconds)
        return np.load(path) if path.exists() else None


def search(case, method="flocktune", settings=None):
    """`init`, then `search`, as a user types them. The CPU time is that of every process, Ray's and MLflow's too."""
    if not (config := case.table.with_suffix(".yaml")).exists():
        flocktune("init", case.table, "--out", config, check=True)
    settings, run_dir, spent = {"seed": case.seed} | (settings or {}), case.run_dir(method), {}
    options = [each for name, value in settings.items() for each in ("--set", f"{name}={value}")]
    with launch(FLOCKTUNE, "search", config, "--run-dir", run_dir, *options, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            for process in (psutil.Process(driver.pid), *descendants(driver)):
                with suppress(psutil.Error):
                    spent[process] = sum(process.cpu_times()[:2])
            time.sleep(0.5)
    assert driver.returncode == 0, f"see {run_dir}"
    stored = load_file(run_dir / "winner" / TEST_PROBABILITIES_FILE)
    assert np.array_equal(stored["rows"], case.dataset.split.test)
    return stored["probabilities"], sum(spent.values())


def random_search(case):
    """The same ensemble from as many trainings as the swarm had."""
    case.result("flocktune")
    folds = search_status(case.run_dir("flocktune"))["folds_trained"]
    return search(case, "random-search", {"search.strategy": "random", "search.max_folds": folds})


def papers_defaults(width, case):
    from flocktune.trainer.cohort.trainer import CohortTrainer

    trainer, events = CohortTrainer(case.dataset, device="cpu", checkpoint_seconds=np.inf), []
    trainer.add(TrainingJob("", ModelSettings(width=width), TrainingSettings(), None, case.seed))
    while trainer.held:
        events += trainer.advance()
    return load(events[0].files[TEST_PROBABILITIES_FILE])["probabilities"], events[0].seconds


def simple_model(model, case):
    dataset, started = case.dataset, time.process_time()
    return tuned_predictions(model, dataset), time.process_time() - started


def autogluon(case):
    """Bagged on the search's folds. It needs every row in one, so the validation rows are dealt to them, by speaker."""
    dataset, split = case.dataset, case.dataset.split
    features, rows = joined_features(dataset), split.fitted(None, stops_early=False)
    folds = (np.arange(len(features)) if dataset.groups is None else dataset.groups) % len(split.folds)
    for fold, held_out in enumerate(split.folds):
        folds[held_out] = fold
    with tempfile.TemporaryDirectory() as folder:
        given = {"train": features[rows], "labels": dataset.labels[rows], "folds": folds[rows]}
        np.savez(Path(folder, "given.npz"), test=features[split.test], **given)
        subprocess.run([AUTOGLUON_PYTHON, Path(__file__).with_name("autogluon_script.py"), folder], check=True)
        answer = np.load(Path(folder, "answer.npz"))
        return answer["probabilities"], answer["seconds"]


PAPERS_DEFAULTS = {f"paper-{width}": partial(papers_defaults, width) for width in (64, 512)}
METHODS = {
    "flocktune": search,
    "random-search": random_search,
    **PAPERS_DEFAULTS,
    **{name: partial(simple_model, model) for name, model in SIMPLE_MODELS.items()},
    "autogluon": autogluon,
}
