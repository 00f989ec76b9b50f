"""A deterministic objective that logs each of its calls, so that repeats are counted from outside the tuner."""

import json
import math
import os
import time
from pathlib import Path


def log(event, params, fold):
    with Path(__file__).with_name("calls.jsonl").open("a") as file:
        call = {"event": event, "params": params, "fold": fold, "pid": os.getpid(), "time": time.time()}
        file.write(json.dumps(call) + "\n")


def score(params, fold):
    log("start", params, fold)
    time.sleep(0.2)
    log("end", params, fold)
    return -((params["weights"]["a"] - 0.6) ** 2) - (math.log10(params["rate"]) + 3) ** 2 / 10 + fold / 100
