"""Times `status` and `resume` on a journal of 15,000 folds with synthetic scores."""

import random
import signal
import time
from contextlib import suppress
from statistics import median

import psutil

from benchmarks.faults.systems import System
from benchmarks.harness import FLOCKTUNE, descendants, launch, summary_of, wait_until
from flocktune.orchestrator.config.loading import load_config
from flocktune.orchestrator.service.preparation import build_study, prepare
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for

FOLDS = 15_000
METRICS = ("score", "accuracy", "precision", "recall", "macro_f1", "micro_f1", "weighted_f1", "auc", "loss", "epochs")


def write_journal(system):
    config, folder, rng = load_config(system.config, {"search.folds": 5}), RunFolder(system.run), random.Random(0)
    folder.create(config.stored())
    recorder = Recorder(folder, folder.read()[0])
    recorder.append(prepared := prepare(task_for(config), "").record)
    study = build_study(config, prepared, on_record=recorder.append)
    for _ in range(FOLDS):
        job = study.ask()
        score = rng.gauss(-((job.params["weights"]["a"] - 0.6) ** 2), 0.02)
        study.tell(job, score, dict.fromkeys(METRICS, score))
    recorder.commit()
    recorder.close()
    folder.unlock()


def ray_has_started(driver):
    with suppress(psutil.Error):
        return any(each.name() == "gcs_server" for each in descendants(driver))


def time_commands(folder):
    system = System(folder)
    write_journal(system)
    status, resume = [], []
    for _ in range(3):
        started = time.perf_counter()
        assert summary_of("status", system.run)["folds_trained"] == FOLDS
        status.append(time.perf_counter() - started)
        started = time.perf_counter()
        with launch(FLOCKTUNE, "resume", system.run) as driver:
            wait_until(lambda driver=driver: ray_has_started(driver))
            resume.append(time.perf_counter() - started)
            driver.send_signal(signal.SIGTERM)
    return {"status, seconds": round(median(status), 2), "resume until Ray starts, seconds": round(median(resume), 2)}
