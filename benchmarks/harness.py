"""Drives flocktune from outside, as a user does. Shared by the benchmarks and the tests."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from flocktune.orchestrator.tracking.location import NO_TELEMETRY

FLOCKTUNE = str(Path(sys.executable).parent / "flocktune")


def flocktune(*arguments, **options):
    return subprocess.run([FLOCKTUNE, *map(str, arguments)], capture_output=True, text=True, **options)


def summary_of(*arguments, status=0, **options):
    result = flocktune(*arguments, "--json", **options)
    if result.returncode != status:
        raise RuntimeError(f"flocktune {arguments} exited {result.returncode}:\n{result.stderr}\n{result.stdout}")
    return json.loads(result.stdout)


def afresh(**variables):
    """An environment in which every process starts as a user's does, and not from the tests' fork server."""
    return os.environ | {"FORK_SERVER": ""} | variables


def _fork_of(pid):
    """The process for which this one stands in, if any: see tests/forks."""
    with suppress(KeyError, OSError, psutil.NoSuchProcess):
        return psutil.Process(int(Path(os.environ["FORK_SERVER"], str(pid)).readlink().name))


class _Process(subprocess.Popen):
    def send_signal(self, number):
        if self.poll() is None and (fork := _fork_of(self.pid)):
            kill([fork], number)
        else:
            super().send_signal(number)

    def __exit__(self, kind, *details):
        if kind:
            self.kill()  # or a failed check would wait for the whole search
        super().__exit__(kind, *details)


def launch(*command, **options):
    """In a session of its own, like a command at a terminal."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    return _Process(list(map(str, command)), start_new_session=True, **pipes | options)


def journal(run_dir, *kinds):
    """Read without flocktune's own reader."""
    lines = [
        line for path in sorted(Path(run_dir).glob("journal/*.jsonl")) for line in path.read_bytes().split(b"\n")[:-1]
    ]
    records = [json.loads(line)["record"] for line in lines]
    return [record for record in records if not kinds or record["kind"] in kinds]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.05 + min(time.monotonic() - asked, 1))  # a costly look leaves time for what it waits for


def descendants(process):
    try:
        children = psutil.Process(process.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []
    forks = filter(None, (_fork_of(each.pid) for each in (process, *children)))
    return children + [each for fork in forks for each in (fork, *descendants(fork))]


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


def kill(processes, number=signal.SIGKILL):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def mlflow_runs(uri, experiment):
    from mlflow import MlflowClient

    client, runs, token = MlflowClient(uri), [], None
    experiment_id = client.get_experiment_by_name(experiment).experiment_id
    while True:
        page = client.search_runs([experiment_id], page_token=token)
        runs += page
        if not (token := page.token):
            return runs


def free_port():
    """Below the range that the kernel hands out, so that nothing takes it while its server is down."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.randrange(20_000, 32_000))) as server:
            return server.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=2) as response:
        return response.status == 200


class MlflowServer:
    """A real `mlflow server` on loopback, which can be killed and started again on the same port and store."""

    def __init__(self, folder):
        self.folder, self.port, self.process = Path(folder), free_port(), None
        self.uri, self.store = f"http://127.0.0.1:{self.port}", f"sqlite:///{self.folder}/server.db"

    def start(self):
        options = [f"--port={self.port}", "--host=127.0.0.1", "--workers=1", f"--backend-store-uri={self.store}"]
        environment = os.environ | NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        command = [sys.executable, "-m", "mlflow", "server", *options]
        self.process = launch(*command, cwd=self.folder, env=environment, stdout=subprocess.DEVNULL)
        wait_until(lambda: answers(f"{self.uri}/health"))

    def stop(self):
        if self.process:
            kill([*descendants(self.process), self.process])
            self.process.wait()
            self.process = None
            wait_until(self._port_is_free)  # the server's own child holds it a moment longer

    def _port_is_free(self):
        with suppress(OSError), socket.create_server(("127.0.0.1", self.port)):
            return True


def read_lines(path):
    """The whole lines of a JSON Lines file that may still be growing."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def write_config(folder, **config):
    path = folder / "search.yaml"
    path.write_text(json.dumps({"name": "test", **config}))
    return path
