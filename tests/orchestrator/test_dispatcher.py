"""The dispatcher against scripted workers."""

from collections import deque

import pytest

from flocktune.orchestrator.core.messages import Assignment, StepReport, WorkerReport
from flocktune.orchestrator.execution.dispatcher import Dispatcher, JobSource, Limits
from flocktune.trainer.errors import SearchError
from flocktune.trainer.jobs import Failed, Trained


class Jobs(JobSource):
    def __init__(self, count):
        self.left, self.outcomes = deque(Assignment(str(key), {}, 0, key) for key in range(count)), []

    def next_job(self):
        return self.left.popleft() if self.left else None

    def with_checkpoint(self, assignment):
        return assignment

    def record(self, outcomes):
        self.outcomes += outcomes

    def note_worker(self, host, device):
        self.outcomes.append((host, device))

    def commit(self):
        pass


class Worker:
    def __init__(self, dispatcher, name, capacity):
        self.dispatcher, self.name, self.capacity, self.held = dispatcher, name, capacity, set()
        assert dispatcher.open_trial(name).assignments == []

    def report(self, *ended):
        self.held -= set(ended)
        outcomes = [Trained(key, {}, [], 0, []) for key in ended]
        if self.dispatcher.receive(self.name, WorkerReport(outcomes, set(self.held), self.capacity, 0, 0)):
            self.held |= {each.key for each in self.dispatcher.open_trial(self.name).assignments}
        return self

    def die(self, error="killed"):
        self.dispatcher.lose(self.name, error)
        return Worker(self.dispatcher, self.name, self.capacity).report()


def test_a_stack_is_filled_then_topped_up_several_jobs_at_a_time():
    worker = Worker(Dispatcher(Jobs(100), Limits(1)), "a", 8).report()
    assert len(worker.held) == 10
    assert len(worker.report("0").held) == 9
    assert len(worker.report("1").held) == 10


def test_jobs_in_flight_are_capped_and_shared():
    dispatcher = Dispatcher(Jobs(100), Limits(2, in_flight=6))
    workers = [Worker(dispatcher, name, 16) for name in "ab"]
    for worker in workers:
        worker.report()
    assert dispatcher.open_trial("c") is None
    for _ in range(10):
        for worker in workers:
            worker.report(*sorted(worker.held)[:2])
            assert sum(len(each.held) for each in workers) <= 6
    assert [len(each.held) for each in workers] == [3, 3]


def test_a_small_batch_is_split_among_idle_workers():
    jobs = Jobs(0)
    dispatcher = Dispatcher(jobs, Limits(2))
    workers = [Worker(dispatcher, name, 32).report() for name in "ab"]
    jobs.left = Jobs(20).left
    assert [len(worker.report().held) for worker in workers] == [10, 10]


def test_a_job_that_kills_workers_takes_none_of_its_cohort_with_it():
    jobs = Jobs(12)
    worker = Worker(Dispatcher(jobs, Limits(1, retries=3)), "a", 4).report()
    for _ in range(50):
        worker = worker.die() if "2" in worker.held else worker.report(*worker.held)
    assert sorted(int(each.key) for each in jobs.outcomes) == list(range(12))
    assert [each for each in jobs.outcomes if isinstance(each, Failed)] == [
        Failed("2", "its worker died 4 times, last with: killed", retry=False)
    ]


def test_a_worker_killed_for_memory_halves_the_cohort():
    worker = Worker(Dispatcher(Jobs(100), Limits(1)), "a", 16).report()
    assert len(worker.die("Task was killed due to the node running low on memory.").held) == 10


def test_jobs_that_a_replaced_process_does_not_hold_are_handed_out_again():
    worker = Worker(Dispatcher(Jobs(3), Limits(1)), "a", 4).report()
    worker.held.clear()
    assert worker.report().held == {"0", "1", "2"}


def test_workers_that_never_start_end_the_search():
    dispatcher = Dispatcher(Jobs(3), Limits(1))
    with pytest.raises(SearchError, match="keep failing to start:\nno module"):
        for _ in range(5):
            dispatcher.open_trial("a")
            dispatcher.lose("a", "no module")


def test_a_quick_failure_does_not_shorten_the_timeout():
    dispatcher = Dispatcher(Jobs(9), Limits(1))
    Worker(dispatcher, "a", 1).report()
    assert dispatcher.receive("a", WorkerReport([Failed("0", "at once")], set(), 1, 0, 0))
    assert dispatcher.open_trial("a").timeout == 24 * 3600


def test_a_larger_gpu_gets_a_larger_share_of_the_jobs_in_flight():
    dispatcher = Dispatcher(Jobs(1000), Limits(2, in_flight=40))
    workers = [Worker(dispatcher, "small", 20), Worker(dispatcher, "large", 60)]
    for _ in range(10):
        for worker in workers:
            worker.report(*worker.held)
    assert ([len(each.held) for each in workers], dispatcher.all_are_full) == ([10, 30], False)


def test_lost_nodes_are_not_held_against_their_jobs():
    jobs = Jobs(4)
    worker = Worker(Dispatcher(jobs, Limits(1, retries=1)), "a", 4).report()
    for _ in range(5):
        worker = worker.die("The actor died because its node has died. Node Id: 1f")
    assert (len(worker.held), jobs.outcomes) == (4, [])


def test_jobs_bound_for_a_worker_that_went_between_two_trials_go_to_another():
    now = [0.0]
    dispatcher = Dispatcher(Jobs(3), Limits(2), lambda: now[0])
    lost, other = Worker(dispatcher, "a", 4).report(), Worker(dispatcher, "b", 4)
    for now[0], expected in ((5.0, set()), (60.0, lost.held)):
        dispatcher.recall_undelivered("a")
        assert other.report().held == expected


def test_a_stopped_job_is_not_trained_again_when_its_worker_dies():
    (jobs := Jobs(2)).should_stop = lambda report: True
    worker = Worker(dispatcher := Dispatcher(jobs, Limits(1)), "a", 1).report()
    assert dispatcher.receive("a", WorkerReport([StepReport("0", 1, {}, waits=True)], {"0"}, 1, 0, 0))
    assert dispatcher.open_trial("a").verdicts == {"0": False}
    assert worker.die().held == {"1"}
