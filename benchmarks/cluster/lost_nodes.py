"""A search is submitted to the Compose stack, loses both of its workers and then its head, and is resubmitted."""

import shutil
import sys
from pathlib import Path

from benchmarks.cluster import checks
from benchmarks.cluster.hosts import HOME, ROOT
from benchmarks.cluster.observer import BUCKET, Journal
from benchmarks.cluster.stack import PATIENCE
from benchmarks.cluster.story import RUN_DIR, Story
from benchmarks.cluster.transfers import TransferCounter
from benchmarks.harness import wait_until
from flocktune.trainer.data.synthetic import write_synthetic_table

CONFIG, NAME = "project/ravdess.yaml", "ravdess"
# The search gets its limit when it is resubmitted, so that it can't end before the faults do.
SETTINGS = {"data.table": f"s3://{BUCKET}/tables/features.parquet", "search.max_evaluations": 100_000}
# Folds are made slow enough that a few hundred outlast the faults.
REAL = {"search.max_in_flight": 6, "training.max_epochs": 100}
SHORT = {
    "search.max_in_flight": 6,
    "search.folds": 2,
    "search.finalists": 1,
    "search.test_seeds": 1,
    "model.width": 16,
    "training.max_epochs": 100,
}


class LostNodes(Story):
    def __init__(self, folder, table=None):
        super().__init__(folder)
        self.short, self.table = table is None, table or folder / "synthetic.parquet"
        if self.short:
            write_synthetic_table(self.table, rows=600)
        self.transfers = {}

    def play(self):
        self.bring_up()
        self.submit()
        self.replace_workers()
        self.replace_head()
        self.run_own_code()
        self.look_for_secrets()

    def bring_up(self):
        stack = self.stack
        database, storage, self.head = (stack.start(name) for name in ("postgres", "storage", "head"))
        stack.wait_for(database, storage)
        mlflow = stack.start("mlflow")
        stack.wait_for(self.head)
        self.workers = [self.add_worker("first", cpus=2), self.add_worker("second", cpus=1)]
        stack.wait_for(mlflow)
        wait_until(lambda: all("Ray runtime started" in worker.log.read_text() for worker in self.workers), PATIENCE)
        self.say("PostgreSQL, SeaweedFS, MLflow, a head and two workers are up")

        project = stack.client.path(f"{HOME}/project")
        shutil.copytree(ROOT / "examples/own_objective", project / "own_objective")
        shutil.copy(ROOT / "examples/ravdess.yaml", project)
        self.observer.s3.upload_file(self.table, BUCKET, "tables/features.parquet")
        self.check(checks.hosts_share_nothing(stack.client, self.head, self.workers, self.table))
        self.check(checks.strangers_are_refused(stack, self.observer, storage))

    def submit(self):
        settings = [f"--set={key}={value}" for key, value in (SETTINGS | (SHORT if self.short else REAL)).items()]
        settings.append(f"--run-dir={RUN_DIR}")
        doctor = self.stack.answer("doctor", CONFIG, *settings, status=None)
        nodes = {each["node"] for each in doctor["checks"]} - {"cluster"}
        failed = [each for each in doctor["checks"] if each["result"] == "failed"]
        self.check([("`doctor` passes on all three nodes", doctor["ok"] and len(nodes) == 3, failed or sorted(nodes))])

        self.job = self.stack.answer("submit", CONFIG, *settings)
        self.say(f"submitted the search, with {RUN_DIR} as its run folder")
        self.await_folds(10)

    def replace_workers(self):
        first, second = self.workers
        self.lose(second, silently=not self.short)  # Ray takes a minute to give up on a silent node
        self.await_the_jobs_in_flight()
        self.workers.append(third := self.add_worker("third", cpus=1))
        self.watch(lambda: self.transfers[third.name].count)
        self.say("added the third worker")
        # With both of the others gone, any further fold is the newcomer's.
        self.lose(first, silently=False)
        self.await_the_jobs_in_flight()
        folds = self.await_folds(10)
        self.check([("a node that joins is used", folds >= 10, f"{folds} folds with no other node alive")])

    def replace_head(self):
        stack, (first, _, third) = self.stack, self.workers
        stack.flocktune("logs", self.job["job"])
        self.watch(lambda: checks.fold_scores(self.observer, NAME))
        self.command_lines, self.old_head_files = checks.command_lines(), list(checks.files_of([self.head]))
        self.lose(self.head, silently=True)
        shutil.rmtree(self.head.disk)
        reported = {"on S3": self.journal.refresh().scores(), "in MLflow": checks.fold_scores(self.observer, NAME)}

        stack.wait_for(stack.start("head", afresh=True))
        # A worker ends a while after its head, and Compose starts it again on the same disk.
        if self.short:
            third.kill()
        third.process.wait(PATIENCE)
        for worker in (first, third):
            stack.restart(worker)
        limit = max(len(self.journal.of("move")) + 10, 0 if self.short else 300)
        job = stack.answer("submit", RUN_DIR, f"--set=search.max_evaluations={limit}")
        self.say(f"resubmitted to a new head, with {limit} evaluations as the limit")
        stack.flocktune("logs", "--follow", job["job"])
        summary = stack.answer("status", job["job"])
        if summary["state"] != "finished":
            raise RuntimeError(f"the search is {summary['state']}:\n{stack.outputs[-2]}")

        final = Journal(self.observer, RUN_DIR).refresh()
        self.check(checks.nothing_is_lost(reported, final, summary))
        self.check(checks.mlflow_is_whole(self.observer, summary, final))
        self.check(checks.table_came_once(self.transfers))

    def run_own_code(self):
        small = ["--set=search.max_evaluations=3", "--set=cluster.workers=1"]
        job = self.stack.answer("submit", "project/own_objective/search.yaml", *small)
        self.stack.flocktune("logs", "--follow", job["job"])
        # With no address, the client reads the folder itself, where the head's FLOCKTUNE_RUNS put it.
        run_dir = f"s3://{BUCKET}/runs/{job['job']}"
        summary = self.stack.answer("status", run_dir, without=["FLOCKTUNE_ADDRESS"])
        finished = summary["state"] == "finished" and not summary["failed_evaluations"]
        self.check([("the client's own code runs on the workers", finished, f"{summary['folds_trained']} folds")])

    def look_for_secrets(self):
        self.stack.flocktune("jobs")
        places = {
            "a command's output": enumerate(self.stack.outputs),
            "a command line": enumerate(self.command_lines + checks.command_lines()),
            "an S3 object": self.observer.every_object().items(),
            "an MLflow run": ((run.info.run_name, run.to_proto()) for run in self.observer.every_run()),
            "a log or a disk": [*self.old_head_files, *checks.files_of([self.stack.client, *self.stack.hosts])],
        }
        self.check(checks.no_secret_shows(self.stack, places))

    def add_worker(self, name, cpus):
        worker = self.stack.start("worker", f"--num-cpus={cpus}", name=name)
        self.transfers[name] = TransferCounter(worker, self.table)
        return worker

    def lose(self, host, silently):
        host.plug(not silently)
        host.kill()
        self.say(f"killed {host.name}, with {len(self.journal.refresh().scores())} folds reported")

    def await_the_jobs_in_flight(self):
        held = self.journal.refresh().in_flight()
        self.watch(lambda: not held & self.journal.in_flight())
        self.say(f"the {len(held)} jobs that were in flight have ended")

    def log_if_ended(self, in_any_case=False):
        if in_any_case or self.observer.has_ended(self.job["job"]):
            return self.stack.flocktune("logs", self.job["job"]).stdout or "(no output)"
        return None


if __name__ == "__main__":
    LostNodes(*map(Path, sys.argv[1:])).tell()
