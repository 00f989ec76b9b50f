"""One timed search by flocktune or by the stock assembly, from the command to its exit."""

import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from benchmarks.harness import journal, read_lines, summary_of, write_config


@dataclass
class Run:
    seconds: float
    folds: list[dict]  # each with its `time` since the command, `score` and `epochs`
    picks: list[tuple[float, dict]]  # from each time on, the parameters it would recommend
    busy: float | None = None

    @property
    def rate(self):
        return len(self.folds) / self.seconds

    @property
    def epochs(self):
        return fmean(each["epochs"] for each in self.folds if each["epochs"])

    def pick_at(self, seconds):
        return next((params for time, params in reversed(self.picks) if time <= seconds), None)


def run_flocktune(folder, **config):
    folder.mkdir(parents=True)
    started = time.time()
    summary = summary_of("search", write_config(folder, **config), "--run-dir", folder / "run")
    seconds = time.time() - started
    folds = [
        {"time": each["time"] - started, "score": each["score"], "epochs": each["metrics"].get("epochs")}
        for each in journal(folder / "run", "tell", "confirm", "test")
        if "score" in each and not isinstance(each["evaluation"], str)  # the baseline's test is no training
    ]
    params = [each["move"]["params"] for each in journal(folder / "run", "move")]
    picks = [
        (each["time"] - started, params[each["evaluation"]]) for each in journal(folder / "run", "leader", "winner")
    ]
    return Run(seconds, folds, picks, summary["workers"]["busy"])


def run_stock(folder, **config):
    folder.mkdir(parents=True)
    started = time.time()
    command = [sys.executable, "-m", "benchmarks.stock", write_config(folder, **config), folder / "run"]
    with (folder / "stock.log").open("w") as log:
        subprocess.run(command, stdout=log, stderr=log, check=True)
    seconds = time.time() - started
    folds = [each | {"time": each["time"] - started} for each in read_lines(folder / "run/reached.jsonl")]
    # It recommends the best mean among the trials with the most folds, so a lucky single fold can't mislead it.
    scores, picks, best = defaultdict(list), [], (0, 0.0)
    for each in folds:
        own = scores[repr(each["params"])]
        own.append(each["score"])
        if (standing := (len(own), fmean(own))) > best:
            best = standing
            picks.append((each["time"], each["params"]))
    return Run(seconds, folds, picks)
