"""Searches that are stopped and resumed."""

import json
import os
import signal
import subprocess
from collections import Counter, defaultdict

import pytest

from benchmarks.harness import FLOCKTUNE, afresh, alive, descendants, flocktune, journal, launch, summary_of, wait_until
from flocktune.orchestrator import Budget, Study, SwarmSettings
from flocktune.search_spaces.space import space_from_spec
from tests.searches.objectives import value
from tests.searches.projects import SPACE, calls, mirrored, moves, objective_project

pytestmark = pytest.mark.usefixtures("runs")


def unbroken(strategy, particles, evaluations):
    """The same search with no Ray, no journal and one job in flight."""
    options = {"swarm": SwarmSettings(particles), "budget": Budget(evaluations)}
    study = Study(space_from_spec(SPACE), folds=3, strategy=strategy, **options)
    while job := study.ask():
        study.tell(job, value(job.params, job.fold))
    return study


def assert_same_search(run, summary, study):
    evaluations = study.history.evaluations
    assert [(move["position"], move["velocity"]) for move in moves(run)] == [
        (e.position, e.velocity) for e in evaluations
    ]
    told = sorted((each["evaluation"], each["fold"], each["score"]) for each in journal(run, "tell"))
    assert told == sorted((each.number, *item) for each in evaluations for item in each.scores.items())
    assert summary["best"]["params"] == study.best.params


def test_a_classic_swarm_survives_each_signal_and_ends_as_an_unbroken_one(tmp_path):
    config = objective_project(tmp_path, strategy="classic", particles=6, folds=3, max_evaluations=36)
    run = tmp_path / "run"
    command = ["search", config, "--run-dir", run]
    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        target = len(journal(run, "tell")) + 5
        # Afresh, Ray's agents outlive a driver that is killed, unless flocktune ends them.
        slow = (afresh() if number == signal.SIGKILL else os.environ) | {"JOB_SECONDS": "0.15"}
        with launch(FLOCKTUNE, *command, "--json", env=slow) as driver:
            wait_until(lambda target=target: len(journal(run, "tell")) >= target)
            if number == signal.SIGINT:
                assert summary_of("status", run)["state"] == "running"
                second = flocktune("resume", run)
                assert (second.returncode, "another driver" in second.stderr) == (2, True)
            processes = descendants(driver)
            os.killpg(driver.pid, number) if number == signal.SIGINT else driver.send_signal(number)
            output = driver.stdout.read()
        assert driver.returncode == status
        assert number == signal.SIGKILL or json.loads(output)["state"] == "interrupted"
        assert summary_of("status", run)["state"] == "interrupted"
        wait_until(lambda processes=processes: not alive(processes), 30)
        command = ["resume", run]

    summary = summary_of("resume", run, "--set", "cluster.workers=3")
    assert_same_search(run, summary, unbroken("classic", 6, 36))
    assert summary["test"] is None
    mirrored(summary)

    runs_of = defaultdict(list)
    for call in calls(tmp_path):
        runs_of[json.dumps(call["params"]), call["fold"], call["seed"]].append(call)
    assert len(runs_of) == 36 * 3 + summary["finishing_trainings"], "a job ran again with another seed"
    assert all(len({call["draw"] for call in repeats}) == 1 for repeats in runs_of.values())
    assert len(calls(tmp_path)) - len(runs_of) <= 3 * 2, "more ran again than the jobs in flight"
    assert "noise from the objective" in (run / "ray.log").read_text()


def test_the_guided_swarm_with_one_job_in_flight_ends_as_an_unbroken_one(tmp_path):
    config = objective_project(tmp_path, workers=1, folds=3, max_evaluations=45)
    run = tmp_path / "run"
    with launch(FLOCKTUNE, "search", config, "--run-dir", run, env=afresh()) as driver:
        wait_until((run / "run.json").exists)
        driver.kill()  # in start-up, before the journal has a record
    with launch(FLOCKTUNE, "resume", run) as driver:
        wait_until(lambda: len(journal(run, "tell")) >= 40)
        driver.kill()
    summary = summary_of("resume", run)
    assert_same_search(run, summary, unbroken("guided", None, 45))
    assert (summary["best"]["folds"], summary["best"]["partial"]) == (3, False)


def test_every_worker_stays_alive_and_in_use_across_generations(tmp_path):
    config = objective_project(tmp_path, workers=4, strategy="classic", particles=8, folds=1, max_evaluations=80)
    summary = summary_of("search", config, "--run-dir", tmp_path / "run", env=os.environ | {"JOB_SECONDS": "0.3"})
    pids = [call["pid"] for call in sorted(calls(tmp_path), key=lambda call: call["time"])]
    assert len(set(pids)) == summary["workers"]["started"] == 4
    for generation in range(7, 10):
        assert len(Counter(pids[8 * generation : 8 * generation + 8])) == 4


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small file system needs root")
def test_a_full_disk_stops_the_search_and_it_resumes(tmp_path):
    config = objective_project(tmp_path, strategy="classic", particles=6, folds=3, max_evaluations=60)
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=2m tmpfs disk
        export MLFLOW_TRACKING_URI=sqlite:///{tmp_path}/mlflow.db
        {FLOCKTUNE} search {config} --run-dir disk/run --json >full.json &
        until grep -qs tell disk/run/journal/*.jsonl; do sleep 0.1; done
        cat /dev/zero >disk/filler
        wait $!; echo $? >status
        cp -r disk/run run
    """
    subprocess.run(["unshare", "--mount", "bash", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    stopped = json.loads((tmp_path / "full.json").read_text())
    assert ((tmp_path / "status").read_text(), stopped["state"]) == ("1\n", "failed")
    assert "No space left" in stopped["message"]
    assert stopped["folds_trained"] == len(journal(tmp_path / "run", "tell")) < 180
    assert_same_search(tmp_path / "run", summary_of("resume", tmp_path / "run"), unbroken("classic", 6, 60))
