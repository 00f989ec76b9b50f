"""A job's step reports reach the driver, and a stop reaches the job, through Tune."""

import sys
import time

from ray import cloudpickle

from flocktune.cluster.connection import connect
from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.core.messages import Assignment, StepReport
from flocktune.orchestrator.execution.dispatcher import Dispatcher, JobSource, Limits
from flocktune.orchestrator.execution.tuning import run_on_tune
from flocktune.orchestrator.tasks.base import Runner
from flocktune.trainer.jobs import Trained


class Counting(Runner):
    """Each job counts up to its `steps`."""

    capacity, device = 2, "CPU"

    def __init__(self):
        self.steps, self.last = {}, {}

    @property
    def held(self):
        return len(self.steps)

    def add(self, assignment):
        self.steps[assignment.key], self.last[assignment.key] = 0, assignment.params["steps"]

    def take_verdict(self, key, goes_on):
        assert not goes_on
        self.last[key] = 0

    def advance(self):
        time.sleep(0.01)
        ended = [Trained(key, {"steps": step}, [], 0, []) for key, step in self.steps.items() if step >= self.last[key]]
        self.steps = {key: step + 1 for key, step in self.steps.items() if step < self.last[key]}
        return [*ended, *(StepReport(key, step, {}) for key, step in self.steps.items())]


class StopsTheEndless(JobSource):
    def __init__(self):
        self.jobs = [Assignment(key, {"steps": steps}, 0, 0) for key, steps in (("endless", 10**9), ("short", 20))]
        self.events = []

    def next_job(self):
        return self.jobs.pop() if self.jobs else None

    def with_checkpoint(self, assignment):
        return assignment

    def record(self, events):
        self.events += events

    def should_stop(self, report):
        return report.key == "endless" and report.step == 3

    def ended(self):
        return {each.key: each.metrics["steps"] for each in self.events if isinstance(each, Trained)}


def test_a_stop_ends_that_job_alone_and_no_step_is_lost():
    source = StopsTheEndless()
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with connect(None, 1):
        run_on_tune(
            Dispatcher(source, Limits(1)), Counting, WorkerShape(1, 1, 0), lambda: len(source.ended()) == 2, list
        )
    assert (source.ended()["short"], source.ended()["endless"] >= 3) == (20, True)
    for key, last in source.ended().items():
        steps = [each.step for each in source.events if isinstance(each, StepReport) and each.key == key]
        assert steps == list(range(1, last + 1))
