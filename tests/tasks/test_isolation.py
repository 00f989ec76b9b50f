"""A job of a user's function inherits no other's mess, and still shares its imports."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import alive, launch, wait_until
from flocktune.orchestrator import InputError
from flocktune.orchestrator.core.messages import Crashed
from flocktune.orchestrator.service.preparation import prepare
from flocktune.orchestrator.tasks import task_for
from flocktune.trainer.jobs import Failed, Trained
from tests.tasks.driving import job, project, runner_of, start_runner, train

MESSY = """
import argparse, functools, multiprocessing, os, signal, sys, threading, time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
ARGUMENTS = parser.parse_args()
signal.signal(signal.SIGUSR1, print)
KEPT, BROKEN = [], []

@functools.cache
def data():
    with open("loads", "a") as file:
        file.write("x")

def train(params):
    data()
    assert not BROKEN, "broken by an earlier job"
    assert Path("train.py").exists() and "MESS" not in os.environ and sys.argv == ["train.py"]
    assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGUSR1)) == (signal.SIG_DFL, print)
    match params.get("mess"):
        case "settings":
            os.chdir("/")
            os.environ["MESS"] = "1"
            sys.argv.append("--mess")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            signal.alarm(1)
        case "slow":
            time.sleep(1.2)
        case "pool":
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(abs, [-1, -2]) == [1, 2]
        case "files":
            KEPT.extend(open(os.devnull) for _ in range(300))
        case "threads":
            for _ in range(100 + 2 * os.cpu_count()):
                threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        case "breaks":
            BROKEN.append(1)
            raise RuntimeError("left in a bad state")
        case "invalid":
            raise ValueError(f"{params['x']} is no width")
    return {"score": ARGUMENTS.epochs, "pid": os.getpid()}
"""


def one_by_one(runner, *messes):
    return [train(runner, [job(number, mess=mess)])[0] for number, mess in enumerate(messes)]


def test_settings_are_put_back_and_data_is_loaded_once(tmp_path):
    outcomes = one_by_one(runner_of(tmp_path, MESSY), "settings", "slow", *["pool"] * 24)
    assert {type(each) for each in outcomes} == {Trained}, outcomes
    assert len({each.metrics["pid"] for each in outcomes}) == 1
    assert (outcomes[0].metrics["score"], (tmp_path / "loads").read_text()) == (3, "x")


@pytest.mark.parametrize("leak", ["files", "threads"])
def test_a_process_that_leaks_is_replaced(tmp_path, leak):
    first, leaking, later = one_by_one(runner_of(tmp_path, MESSY), None, leak, None)
    assert first.metrics["pid"] == leaking.metrics["pid"] != later.metrics["pid"]


def test_an_error_that_leaves_a_bad_state_fails_no_later_job(tmp_path):
    outcomes = one_by_one(runner_of(tmp_path, MESSY), None, "breaks", None)
    assert [type(each) for each in outcomes] == [Trained, Failed, Trained]


def test_an_error_that_a_fresh_process_raises_too_costs_no_more_imports(tmp_path):
    outcomes = one_by_one(runner_of(tmp_path, MESSY), *["invalid", None] * 3)
    assert len({each.metrics["pid"] for each in outcomes[1::2]}) == 1


def test_torch_is_seeded_and_put_back_though_the_function_imports_it(tmp_path):
    code = """
        def train(params):
            import torch
            found = {"score": torch.rand(1), "learns": torch.is_grad_enabled(), "bytes": torch.ones(1).itemsize}
            torch.set_grad_enabled(False)
            torch.set_default_dtype(torch.float64)
            return found
    """
    first, second = one_by_one(runner_of(tmp_path, code), None, None)
    assert first.metrics == second.metrics == {"score": first.metrics["score"], "learns": 1, "bytes": 4}


def test_a_segfault_is_named_with_its_place_and_a_hang_with_its_own(tmp_path):
    code = """
        import ctypes

        def train(params):
            if params["mess"] == "segfault":
                ctypes.string_at(0)
            if params["mess"] == "hang":
                ctypes.PyDLL(None).sleep(600)  # holds the GIL
            return 1
    """
    runner = runner_of(tmp_path, code)
    crashed, hung, fine = train(runner, [job(0, mess="segfault"), job(1, mess="hang"), job(2, mess=None)], timeout=1)
    assert isinstance(crashed, Crashed) and crashed.error.startswith("SIGSEGV (Segmentation fault)")
    assert 'train.py", line 6 in train' in crashed.error
    assert (hung.error.startswith("timed out after 1 s"), hung.retry) == (True, False)
    assert 'train.py", line 8 in train' in hung.error
    assert fine.metrics == {"score": 1}


def test_an_import_that_hangs_on_a_worker_times_out_and_says_where(tmp_path):
    code = """
        import os, time
        if os.path.exists("imported"):
            time.sleep(600)
        open("imported", "w").close()
        train = lambda params: 1
    """
    preparation = prepare(task_for(project(tmp_path, code, job_timeout=0.1)), "own.yaml")
    with pytest.raises(ValueError, match=r'(?s)importing it timed out.*train.py", line 4'):
        start_runner(preparation)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import os; os.abort()", "importing it ended its process, with SIGABRT"),
        ("import argparse; p = argparse.ArgumentParser(); p.add_argument('x'); p.parse_args()", "__main__"),
        ("def train(params, job, data, more): ...", r"must take \(params, fold\), \(params, job\) or \(params\)"),
    ],
)
def test_a_file_that_cant_be_used_is_refused_on_the_driver(tmp_path, code, message):
    with pytest.raises(InputError, match=f"(?s)objective.function: .*{message}"):
        prepare(task_for(project(tmp_path, code)), "own.yaml")


def test_nothing_that_a_job_started_outlives_its_killed_worker(tmp_path):
    code = """
        import os, subprocess, time

        def train(params, job):
            children = [subprocess.Popen(["sleep", "600"], start_new_session=apart) for apart in (False, True)]
            print(job.directory, os.getpid(), *(each.pid for each in children), flush=True)
            time.sleep(600)
    """
    script = "import sys; from tests.tasks.driving import *; train(runner_of(Path(sys.argv[1]), sys.argv[2]), [job()])"
    root = Path(__file__).parents[2]
    with launch(sys.executable, "-c", script, tmp_path, code, cwd=root, stderr=subprocess.STDOUT) as worker:
        directory, *pids = worker.stdout.readline().split()
        processes = [psutil.Process(int(pid)) for pid in pids]
        worker.kill()
    assert len(processes) == 3
    wait_until(lambda: not alive(processes) and not (tmp_path / directory).exists(), 20)


def test_children_and_logs_are_each_job_s_own(tmp_path):
    code = """
        import logging, multiprocessing, os

        def train(params, job):
            multiprocessing.set_start_method("forkserver")
            logging.basicConfig(filename=job.directory / "log", level="INFO")
            logging.info("mine")
            assert (job.directory / "log").read_text() == "INFO:root:mine\\n"
            os.environ["X"] = str(params["x"])
            with multiprocessing.Pool(1) as pool:
                return float(pool.apply(os.getenv, ["X"]))
    """
    outcomes = train(runner_of(tmp_path, code), [job(number, x=number) for number in range(3)])
    assert [getattr(each, "metrics", each) for each in outcomes] == [{"score": number} for number in range(3)]
