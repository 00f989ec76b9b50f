"""flocktune and the stock assembly, each as something that can be started, killed and audited."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.faults.objective import EPOCHS
from benchmarks.harness import (
    FLOCKTUNE,
    MlflowServer,
    journal,
    launch,
    mlflow_runs,
    read_lines,
    summary_of,
    wait_until,
    write_config,
)
from flocktune.orchestrator.core.study import derive_seed

FOLDS = 3
SPACE = {"weights": {"simplex": ["a", "b", "c"]}, "rate": {"loguniform": [1e-5, 1e-1]}}


def fold_key(params, fold, revival=None):
    """`revival` is the number of an evaluation that trains a stopped setting again, which is no repeat."""
    return (json.dumps(params, sort_keys=True), revival), fold


class System:
    def __init__(self, folder, reports=False):
        """If it `reports`, its jobs also save checkpoints and are stopped early."""
        folder.mkdir()
        shutil.copy(Path(__file__).with_name("objective.py"), folder)
        self.folder, self.run, self.reached, self.server = folder, folder / "run", {}, None
        self.config = write_config(
            folder,
            objective={"function": "objective.py:train", "max_steps": EPOCHS}
            if reports
            else {"function": "objective.py:score"},
            space=SPACE,
            # One finalist, since the audit would take a run with a fresh seed for a repeated fold.
            search={"folds": FOLDS, "finalists": 1, "max_evaluations": 100_000, "checkpoint_every": 1},
            cluster={"workers": 2},
        )

    def calls(self):
        return read_lines(self.folder / "calls.jsonl")

    def revivals(self):
        """Their evaluations' numbers, by their jobs' seeds."""
        return {}

    def note_reached(self):
        """Remember when each fold's score first reached a driver."""
        for key, time in self.reached_now():
            self.reached.setdefault(key, time)

    def audit(self):
        kept, runs = self.finish()
        self.note_reached()
        revivals = self.revivals()
        calls = [
            (fold_key(each["params"], each["fold"], revivals.get(each.get("seed"))), each) for each in self.calls()
        ]
        children = [run for run in runs if run.data.params and "flocktune.state" not in run.data.tags]
        twins = Counter(self.evaluation_of(run) for run in children)
        epochs = Counter((key, call["epoch"]) for key, call in calls if call["event"] == "epoch")
        restarts = Counter(key for key, call in calls if call["event"] == "start")
        restarts.subtract(restarts.keys())
        repeats = Counter(key for (key, _), count in epochs.items() for _ in range(count - 1))
        return {
            "jobs that started again": restarts.total(),
            "epochs repeated": repeats.total(),
            "epochs repeated beyond one for each such start": (repeats - restarts).total(),
            "folds that reached a driver": len(self.reached),
            "folds lost": len(self.reached.keys() - kept),
            "folds repeated": sum(
                call["event"] == "start" and call["time"] > self.reached.get(key, 1e99) for key, call in calls
            ),
            "duplicate runs": len(children) - len(twins),
            "stuck runs": sum(run.info.status == "RUNNING" for run in runs),
            "evaluations without a run": max(0, len({params for params, _ in kept}) - len(twins)),
            "trainings that ended on a worker in vain": sum(call["event"] == "end" for _, call in calls) - len(kept),
        }


class Flocktune(System):
    def __init__(self, folder, reports=False):
        super().__init__(folder, reports)
        self.server = MlflowServer(folder)

    def start(self):
        if (self.run / "run.json").exists():
            return launch(FLOCKTUNE, "resume", self.run, stdout=subprocess.DEVNULL)
        uri = f"tracking.uri={self.server.uri}"
        return launch(FLOCKTUNE, "search", self.config, "--run-dir", self.run, "--set", uri, stdout=subprocess.DEVNULL)

    def reached_now(self):
        records = journal(self.run, "move", "tell")
        moves = [each["move"] for each in records if each["kind"] == "move"]
        tells = [each for each in records if each["kind"] == "tell"]
        told = ((each, moves[each["evaluation"]]) for each in tells)
        return [
            (fold_key(move["params"], each["fold"], each["evaluation"] if "revives" in move else None), each["time"])
            for each, move in told
        ]

    def revivals(self):
        numbers = [number for number, each in enumerate(journal(self.run, "move")) if "revives" in each["move"]]
        return {derive_seed(0, number, fold): number for number in numbers for fold in range(FOLDS)}

    def evaluation_of(self, run):
        return run.data.tags["flocktune.evaluation"]

    def finish(self):
        budget = len(journal(self.run, "move")) + 5
        summary = summary_of("resume", self.run, "--set", f"search.max_evaluations={budget}")
        assert (summary["state"], summary["failed_evaluations"]) == ("finished", 0), summary
        return {key for key, _ in self.reached_now()}, mlflow_runs(self.server.store, "test")


class Stock(System):
    """On SQLite with no outage: a dead MLflow server would end its search."""

    def start(self):
        with (self.folder / "stock.log").open("a") as log:
            return launch(sys.executable, "-m", "benchmarks.stock", self.config, self.run, stdout=log, stderr=log)

    def reached_now(self):
        return [
            (fold_key(each["params"], each["fold"]), each["time"]) for each in read_lines(self.run / "reached.jsonl")
        ]

    def evaluation_of(self, run):
        return json.dumps(run.data.params, sort_keys=True)

    def finish(self):
        target = len(self.calls()) + 60
        (self.run / "final.json").unlink(missing_ok=True)
        with self.start() as driver:
            wait_until(lambda: len(self.calls()) >= target or driver.poll() is not None)
            (self.run / "stop").touch()
        final = json.loads((self.run / "final.json").read_text())
        kept = {fold_key(each["params"], fold) for each in final for fold in range(each["folds"])}
        return kept, mlflow_runs(f"sqlite:///{self.run}/mlflow.db", "test")
