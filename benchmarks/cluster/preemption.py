"""cluster/slurm/search.sbatch on a real Slurm of two nodes: preempted, out of time, cancelled, and submitted again."""

import shutil
import sys
from pathlib import Path

from benchmarks.cluster import checks
from benchmarks.cluster.hosts import HOME, ROOT, Host
from benchmarks.cluster.observer import Journal
from benchmarks.cluster.stack import PATIENCE
from benchmarks.cluster.story import RUN_DIR, Story
from benchmarks.harness import wait_until, write_config

_NODES = ("node1", "node2")
# The daemons run as the hosts' one user, on a closed network, so they need no authentication.
_SLURM_CONF = f"""
ClusterName=test
SlurmctldHost=controller
SlurmUser=flocktune
SlurmdUser=flocktune
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
StateSaveLocation=/tmp
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
SelectType=select/cons_tres
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={",".join(_NODES)} CPUs=1
PartitionName=low Nodes=ALL PriorityTier=1 Default=YES
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
_OBJECTIVE = """
import socket, time

def score(params, fold):
    time.sleep(0.3)
    return {"score": -params["x"] ** 2, "node": int(socket.gethostname()[-1])}
"""


class Preemption(Story):
    def play(self):
        self.bring_up()
        self.submit(100_000)
        self.watch(lambda: {each["metrics"]["node"] for each in self.journal.of("tell")} == {1, 2})
        self.say("both nodes have trained folds")

        self.slurm("sbatch", "--partition=high", "--nodes=2", "--wrap=sleep 1")
        self.await_driver(2, "a preempted job resumes")
        self.slurm("scancel", "--batch", "--signal=USR1", self.job)
        self.await_driver(3, "a job that is warned of its time limit resumes")

        self.slurm("scancel", self.job)
        wait_until(lambda: self.state() not in ("RUNNING", "COMPLETING"), PATIENCE)
        self.check([("a cancelled job stays cancelled", self.state() == "CANCELLED", self.state())])
        self.submit(len(self.journal.refresh().of("move")) + 5)
        wait_until(self.log_if_ended, PATIENCE)
        self.check([("the job ends with the search", self.state() == "COMPLETED", self.state())])

        final = Journal(self.observer, RUN_DIR).refresh()
        summary = self.stack.answer("status", RUN_DIR, without=["FLOCKTUNE_ADDRESS"])
        self.check(checks.nothing_is_lost({"on S3": self.journal.scores()}, final, summary))
        left = [line for line in checks.command_lines() if "ray::" in line or "/ray/" in line]
        self.check([("no process of Ray's is left", not left, left)])

    def bring_up(self):
        storage = self.stack.start("storage")
        controller, *self.nodes = (Host(self.stack.network, name) for name in ("controller", *_NODES))
        # Each host's own copy stands in for a shared file system.
        for host in (self.stack.client, controller, *self.nodes):
            home = host.path(HOME)
            (home / "slurm.conf").write_text(_SLURM_CONF)
            (home / "train.py").write_text(_OBJECTIVE)
            objective = {"function": "train.py:score", "metric": "score", "mode": "max"}
            write_config(home, objective=objective, space={"x": {"uniform": [-1, 1]}}, search={"folds": 2})
            shutil.copy(ROOT / "cluster/slurm/search.sbatch", home)
        keys = {name: value for name, value in self.stack.client_environment.items() if name.startswith("AWS_")}
        self.environment = keys | {"AWS_ENDPOINT_URL": "http://storage:8333", "SLURM_CONF": f"{HOME}/slurm.conf"}
        controller.start(["slurmctld", "-D"], self.environment)
        for node in self.nodes:
            node.start(["slurmd", "-D"], self.environment)
        self.stack.wait_for(storage)

    def submit(self, evaluations):
        size = ["--nodes=2", "--cpus-per-task=1"]
        search = ["search.yaml", RUN_DIR, f"--set=search.max_evaluations={evaluations}"]
        self.job = self.slurm("sbatch", "--parsable", *size, "search.sbatch", *search)
        self.say(f"submitted job {self.job}")

    def await_driver(self, number, claim):
        self.watch(lambda: len(self.journal.of("driver")) == number)
        self.await_folds(4)
        endings = [record["state"] for record in self.journal.of("ending")]
        self.check([(claim, endings == ["interrupted"] * (number - 1), f"earlier drivers ended {endings}")])

    def slurm(self, *command):
        return self.stack.client.run(command, self.environment, check=True).stdout.strip()

    def state(self):
        return self.slurm("squeue", "--noheader", "--states=all", f"--jobs={self.job}", "--format=%T")

    def log_if_ended(self, in_any_case=False):
        if in_any_case or self.state() in ("COMPLETED", "FAILED", "CANCELLED"):
            logs = (path for node in self.nodes for path in node.path(HOME).glob(f"slurm-{self.job}.out"))
            return f"{self.state()}\n" + "".join(path.read_text() for path in logs)
        return None


if __name__ == "__main__":
    Preemption(Path(sys.argv[1])).tell()
