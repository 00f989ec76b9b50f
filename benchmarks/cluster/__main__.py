"""Runs the deployment files on hosts made of namespaces, breaks things under a search, and checks the outcome.

python -m benchmarks.cluster TABLE      the Compose stack, with RAVDESS's feature table
python -m benchmarks.cluster            its short form, on a synthetic table
python -m benchmarks.cluster --slurm    the Slurm script

It needs root. The exit status is 1 if a check fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.cluster.hosts import ROOT, enclosed, missing_requirements
from flocktune.orchestrator.tracking.location import NO_TELEMETRY

SLURM_PROGRAMS = ("sbatch", "slurmctld", "slurmd")


def demonstrate(story, folder, *arguments):
    """The exit status. The hosts' disks and logs, and results.json, are left in the folder."""
    command = enclosed(sys.executable, "-m", f"benchmarks.cluster.{story}", folder, *arguments)
    # None of the caller's own credentials, endpoints or proxies.
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)} | NO_TELEMETRY
    environment["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    environment["HOSTS_FORK_SERVER"] = os.environ.get("FORK_SERVER", "")
    return subprocess.run(command, cwd=ROOT, env=environment, umask=0o022).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("table", nargs="?", type=Path)
    which.add_argument("--slurm", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the hosts' disks and logs")
    given = parser.parse_args()
    if missing := missing_requirements(*SLURM_PROGRAMS * given.slurm):
        parser.error(f"this needs {', '.join(missing)}; see docs/deploying.md")
    if given.table and not given.table.is_file():
        parser.error(f"{given.table}: no such file")
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists already")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        table = [given.table.absolute()] if given.table else []
        return demonstrate("preemption" if given.slurm else "lost_nodes", folder, *table)


if __name__ == "__main__":
    sys.exit(main())
