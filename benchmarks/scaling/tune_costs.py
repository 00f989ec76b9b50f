"""What a report and a trial cost the driver, measured in a real search whose many workers only sleep."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import write_config
from flocktune.orchestrator.execution.dispatcher import Dispatcher
from flocktune.orchestrator.service.search_driver import SearchDriver
from flocktune.orchestrator.service.supervisor import Supervisor

OBJECTIVE = """
import pathlib, random, time

def score(params, fold):
    time.sleep(float(pathlib.Path("seconds").read_text()) * random.uniform(0.5, 1.5))
    return params["x"]
"""
JOB_SECONDS = (4, 20)  # two mixes of reports and trials tell their costs apart
WINDOW_SECONDS = 20


def measure_tune(workers):
    receive, samples = Dispatcher.receive, []
    counts = np.zeros(3)  # reports, trials, and the CPU time of flocktune's own share

    def counted(dispatcher, trial_id, report):
        started = time.thread_time()
        ends_trial = receive(dispatcher, trial_id, report)
        counts[:] += 1, ends_trial, time.thread_time() - started
        if dispatcher.ready_workers == workers and len(samples) <= len(JOB_SECONDS):
            if not samples or time.monotonic() - samples[-1][0] > WINDOW_SECONDS:
                use = dispatcher.busy_seconds, dispatcher.ready_seconds
                samples.append([time.monotonic(), *counts[:2], time.process_time() - counts[2], *use])
                set_seconds(JOB_SECONDS[min(len(samples), len(JOB_SECONDS)) - 1])
        elif len(samples) > len(JOB_SECONDS):
            supervisor.control.interrupt(30)
        return ends_trial

    def set_seconds(seconds):
        (folder / "draft").write_text(str(seconds))
        (folder / "draft").replace(folder / "seconds")

    with tempfile.TemporaryDirectory() as scratch, patch.object(Dispatcher, "receive", counted):
        ((folder := Path(scratch)) / "sleep.py").write_text(OBJECTIVE)
        set_seconds(JOB_SECONDS[0])
        config = write_config(
            folder,
            objective={"function": "sleep.py:score"},
            space={"x": {"uniform": [0, 1]}},
            search={"strategy": "random", "folds": 1, "max_evaluations": 1_000_000},
            cluster={"workers": workers},
        )
        (supervisor := Supervisor(SearchDriver.start(config, folder / "run", {}))).run(lambda progress: None)
    seconds, reports, trials, cpu, busy, ready = np.diff(samples, axis=0).T
    print(f"Measured, {workers} real workers with jobs of {JOB_SECONDS[0]} s: {busy[0] / ready[0]:.0%} busy", end="")
    print(f", {trials[0] / seconds[0]:.1f} folds/s, Tune at {cpu[0] / seconds[0]:.0%} of a core")
    return np.linalg.solve(np.column_stack([reports, trials]), cpu)
