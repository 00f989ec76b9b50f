"""The Ray that a search starts, on a machine that is busy, or whose user has no home to write in."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from flocktune.cluster.connection import connect
from flocktune.trainer.errors import DataError, PlacementError
from flocktune.trainer.files import node_cache

# A user with no entry in /etc/passwd and no privileges, who owns what this one owns.
AS_STRANGER = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]
needs_a_stranger = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*AS_STRANGER, "true"], capture_output=True).returncode,
    reason="needs user namespaces",
)


def python_as_stranger(script, **environment):
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    command = [*AS_STRANGER, sys.executable, "-c", script]
    result = subprocess.run(command, env=kept | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@needs_a_stranger
@pytest.mark.parametrize("home", ["writable", "read-only", "read-only-cache", "missing", None])
def test_the_cache_finds_a_place(tmp_path, home):
    (tmp_path / "writable").mkdir()
    (tmp_path / "read-only").mkdir(mode=0o555)
    (tmp_path / "read-only-cache/.cache/flocktune").mkdir(mode=0o555, parents=True)
    script = "from flocktune.trainer.files.node_cache import cached; print(cached('a', 'b', 'c', lambda p: p.touch()))"
    [copy] = python_as_stranger(script, TMPDIR=str(tmp_path), **{"HOME": str(tmp_path / home)} if home else {})
    root = tmp_path / ("writable/.cache/flocktune" if home == "writable" else "flocktune-cache-54321")
    assert Path(copy).is_relative_to(root)
    assert home == "writable" or stat.S_IMODE(root.stat().st_mode) == 0o700


@pytest.mark.parametrize("kind", ["link", "open to all"])
def test_a_temporary_cache_that_others_control_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    root = tmp_path / f"flocktune-cache-{os.getuid()}"
    if kind == "link":
        root.symlink_to(tmp_path)
    else:
        root.mkdir()
        root.chmod(0o777)
    with pytest.raises(DataError, match="Set XDG_CACHE_HOME"):
        node_cache.cache_root()


SLOW_START = """
import os, resource, psutil
from benchmarks.harness import alive, wait_until
from flocktune.cluster.connection import connect
from ray._private import services

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
get_node, abandoned = services.get_node, []

def time_out_once(*arguments):
    get_node(*arguments)
    services.get_node = get_node
    abandoned.extend(psutil.Process().children(recursive=True))
    print(*{each.name() for each in abandoned})
    raise Exception("The current node timed out during startup.")

services.get_node = time_out_once
for _ in range(2):  # each Ray has a token of its own
    with connect(None):
        import ray, ray.tune
        wait_until(lambda: not alive(abandoned), 30)
        print(ray.get(ray.remote(lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 1024).remote()))
"""


@needs_a_stranger
def test_ray_is_started_again_after_a_timeout_needs_no_home_and_gets_more_open_files():
    *abandoned, first, second = python_as_stranger(SLOW_START)
    assert {"gcs_server", "raylet"} <= set(abandoned)
    assert first == second == "True"


def test_a_ray_that_never_starts_is_a_clear_error(monkeypatch):
    folders = []

    def time_out(*arguments, _temp_dir, **options):
        folders.append(Path(_temp_dir))
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.init", time_out)
    with pytest.raises(PlacementError, match=r"3 attempts: The current node timed out.*resume"), connect(None):
        pass
    assert [folder.exists() for folder in folders] == [False] * 3


def test_no_thread_of_rays_is_left_to_abort_the_process_as_it_exits():
    script = """
import pathlib, time
from flocktune.cluster.connection import connect
for _ in range(2):
    with connect(None, 1):
        time.sleep(2)  # the metrics' exporter starts once Ray's agent answers
    print(*(each.read_text().strip() for each in pathlib.Path("/proc/self/task").glob("*/comm")), sep=",")
"""
    pools = {"event_engine", "grpc_global_tim", "default-executo", "resolver-execut"}  # gRPC's, which grow under load
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    first, second = ([name for name in line.split(",") if name not in pools] for line in lines)
    assert len(second) <= len(first), lines


COLLECTS_WHILE_RAY_STOPS = """
import threading, time
import ray
from flocktune.cluster.connection import connect

references = []

def work():
    with connect(None, 1):
        references.extend(ray.put(number) for number in range(3000))
        ready.set()

ready = threading.Event()
(driver := threading.Thread(target=work)).start()
ready.wait()
while ray.is_initialized():
    time.sleep(0.0002)
while references:  # as Tune leaves them: in cycles, for the garbage collector of whichever thread runs it next
    cycle = [references.pop(), [[] for _ in range(300)]]
    cycle.append(cycle)
    time.sleep(0.0002)
driver.join()
"""


def test_garbage_that_another_thread_collects_while_ray_stops_does_not_end_the_process():
    result = subprocess.run([sys.executable, "-c", COLLECTS_WHILE_RAY_STOPS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
