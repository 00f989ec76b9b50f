"""The training that both tuners run. It is synthetic: it sleeps, and logs its own times to epochs.jsonl."""

import json
import os
import tempfile
import time
from pathlib import Path

EPOCHS, SECONDS, MEGABYTES, WORKERS = (
    float(os.environ.get(name, 0)) for name in ("EPOCHS", "EPOCH_SECONDS", "MEGABYTES", "WORKERS")
)


def log(**entry):
    with Path(__file__).with_name("epochs.jsonl").open("a") as file:
        file.write(json.dumps({**entry, "pid": os.getpid()}) + "\n")


def await_all_workers():
    """Else Tune gives every short trial to its first actor, and cancels the start of the others."""
    if not (mark := Path(__file__).with_name(f"worker-{os.getpid()}")).exists():
        mark.touch()
        while len(list(mark.parent.glob("worker-*"))) < WORKERS:
            time.sleep(0.1)


def score(params, epoch):
    return 1 - (params["x"] - 0.3) ** 2 - (params["y"] - 0.6) ** 2 - 1 / (epoch + 1)


def timed(params, report):
    await_all_workers()
    started, reports = time.time(), []
    try:
        for epoch in range(int(EPOCHS)):
            time.sleep(SECONDS)
            before = time.perf_counter()
            try:
                report({"score": score(params, epoch)})
            finally:  # the one that stops the job counts too
                reports.append(time.perf_counter() - before)
    finally:
        log(started=started, ended=time.time(), reports=reports)


def with_job(params, job):
    timed(params, job.report)


def with_tune(params):
    from ray import tune

    timed(params, tune.report)


def only_returns(params):
    await_all_workers()
    started = time.time()
    time.sleep(SECONDS)
    log(started=started, ended=time.time(), reports=[])
    return {"score": score(params, 0)}


def checkpointing(params):
    from ray import tune

    first = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            first = int(Path(folder, "epoch").read_text())
    for epoch in range(first, int(EPOCHS)):
        log(params=params, epoch=epoch, time=time.time())
        time.sleep(SECONDS)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "epoch").write_text(str(epoch + 1))
            with Path(folder, "weights").open("wb") as file:
                file.writelines([os.urandom(1 << 20)] * int(MEGABYTES))
            tune.report({"score": score(params, epoch)}, checkpoint=tune.Checkpoint.from_directory(folder))
