"""Runs a task's real runner and a whole search in this process, without Ray."""

import math
from contextlib import closing
from pathlib import Path
from textwrap import dedent

from ray import cloudpickle

from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.config.loading import build_config
from flocktune.orchestrator.core.messages import Assignment, StepReport
from flocktune.orchestrator.service.preparation import build_study, prepare
from flocktune.orchestrator.service.search_jobs import SearchJobs
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_files import RunFiles
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for
from flocktune.orchestrator.tasks.base import WorkerContext
from flocktune.trainer.jobs import Outcome
from flocktune.trainer.user_code.resolver import Resolver

RUNNERS = []  # closed after each test


def start_runner(preparation, resolver=None, run_dir=None, gpus=0):
    make_runner, files = cloudpickle.loads(cloudpickle.dumps(preparation.make_runner)), RunFiles(run_dir or Path.cwd())
    worker = WorkerContext(WorkerShape(1, 1, gpus), resolver or Resolver(), lambda path, *_: path, files)
    RUNNERS.append(runner := make_runner(worker))
    return runner


def events_of(runner, jobs, timeout=300):
    for job in jobs:
        runner.add(job)
    assert runner.held == len(jobs)
    events = []
    while runner.held:
        events += runner.advance_within(timeout)
    return events


def train(runner, jobs, timeout=300):
    outcomes = (each for each in events_of(runner, jobs, timeout) if isinstance(each, Outcome))
    return sorted(outcomes, key=lambda each: each.key)


def drive(config, path, most_jobs=math.inf):
    """Starts or resumes a search, one job at a time, and returns the keys of those that it trained."""
    with (folder := RunFolder(path)).taken(config.stored(), may_resume=True):
        (state, records), task, keys = folder.read(), task_for(config), []
    preparation, recorder = prepare(task, "any.yaml", state.prepared), Recorder(folder, state)
    recorder.append({"kind": "driver", "config": task.config.stored(), "versions": {}, "works": True})
    if state.prepared is None:
        recorder.append(preparation.record)
    jobs = SearchJobs(task, recorder, build_study(task.config, preparation.record, records, recorder.append))
    with closing(start_runner(preparation, run_dir=folder.path)) as runner:
        while len(keys) < most_jobs and (job := jobs.next_job()):
            runner.add(jobs.with_checkpoint(job))
            while runner.held:
                jobs.record(events := runner.advance())
                for each in events:
                    if isinstance(each, StepReport) and each.waits:
                        runner.take_verdict(each.key, not jobs.should_stop(each))
            keys.append(job.key)
    recorder.close({"kind": "ending", "state": "finished" if jobs.done else "interrupted"})
    folder.unlock()
    return keys


def project(folder, code, space=None, objective=None, **search):
    """The config of a search of `train` in this code, or of the objective's command."""
    (folder / "train.py").write_text(dedent(code))
    objective = ({} if "command" in (objective or ()) else {"function": "train.py:train"}) | (objective or {})
    values = {"name": "own", "objective": objective, "space": space or {"x": {"uniform": [0, 1]}}, "search": search}
    return build_config(values, {}, "own.yaml", folder)


def runner_of(folder, code, **objective):
    return start_runner(
        prepare(task_for(project(folder, code, objective=objective)), "own.yaml"), run_dir=folder / "run"
    )


def job(number=0, **fields):
    """Any field that an assignment lacks is a parameter."""
    own = {name: fields.pop(name) for name in ("rungs", "was_begun") if name in fields}
    return Assignment(f"search-{number}-0", {"x": 0.5} | fields, 0, 7, **own)
