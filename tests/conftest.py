import gc
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", RAY_USAGE_STATS_ENABLED="0")
# Tests run side by side, where threads that spin while they wait starve each other.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
os.environ.update(RAY_prestart_worker_first_driver="0")  # Tune starts workers of its own
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
sys.dont_write_bytecode = False  # or each process that a test starts would compile flocktune anew
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Starts the fork server, which xdist's workers then share."""
    if sys.platform != "linux" or hasattr(config, "workerinput") or config.getoption("no_forks"):
        return
    folder, forks = tempfile.mkdtemp(prefix="forks-"), Path(__file__).with_name("forks")
    config.add_cleanup(lambda: shutil.rmtree(folder))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{folder}/socket")
        Path(folder, "socket").chmod(0o666)  # for the user of the hosts in tests/deployment; the folder is private
        listener.listen()
        command = [sys.executable, "-P", forks / "server.py", str(listener.fileno()), folder]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], start_new_session=True, **streams)
    config.add_cleanup(server.communicate)  # it ends with its standard input
    os.environ.update(FORK_SERVER=folder, PYTHONPATH=str(forks))


def pytest_addoption(parser):
    parser.addoption("--no-forks", action="store_true", help="start every process afresh, without tests/forks")


# These go first, so that no process is left with a long file at the end.
SLOW_FOLDERS = ("deployment", "searches", "cluster", "mlflow_ui", "experiments", "docs", "tests", "serving")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOW_FOLDERS)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))
    for item in items:
        # One process runs all the tests that share a search: a file's, or those in experiments.
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder == "experiments" else f"{folder}.{item.path.stem}"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all the libraries


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from flocktune.orchestrator.config.uris import sqlite_uri
    from flocktune.orchestrator.tracking.store import open_client

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    open_client(sqlite_uri(path))
    return path


@pytest.fixture
def runs(tmp_path, empty_store):
    """A folder of run folders, spared the seconds that MLflow takes to make a store."""
    shutil.copy(empty_store, tmp_path)
    return tmp_path


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Downloaded models stay where they are.
        cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # noqa: PTH111
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{cache}/huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
