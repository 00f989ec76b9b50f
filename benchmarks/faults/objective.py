"""A deterministic objective that logs each of its calls, so that repeats are counted from outside the tuner."""

import json
import math
import os
import time
from pathlib import Path

EPOCHS = 9


def log(event, params, fold, **more):
    with Path(__file__).with_name("calls.jsonl").open("a") as file:
        call = {"event": event, "params": params, "fold": fold, "pid": os.getpid(), "time": time.time(), **more}
        file.write(json.dumps(call) + "\n")


def value(params, fold):
    return -((params["weights"]["a"] - 0.6) ** 2) - (math.log10(params["rate"]) + 3) ** 2 / 10 + fold / 100


def score(params, fold):
    log("start", params, fold)
    time.sleep(0.2)
    log("end", params, fold)
    return value(params, fold)


def train(params, fold, job):
    """It reports nine epochs, each with a checkpoint, and fails if it gets the wrong one back."""
    state = job.directory / "state.json"
    assert not job.step or json.loads(state.read_text()) == [params, fold, job.step]
    log("start", params, fold, seed=job.seed)
    try:
        for epoch in range(job.step + 1, EPOCHS + 1):
            log("epoch", params, fold, epoch=epoch, seed=job.seed)
            time.sleep(0.05)
            state.write_text(json.dumps([params, fold, epoch]))
            job.report(value(params, fold) - 1 / epoch, checkpoint=True)
    finally:
        log("end", params, fold)
