"""The fork server: imports everything once, and forks a process for each program that sitecustomize.py hands over.

A search is a dozen Python processes, which otherwise spend most of their time importing. A fork has the
arguments, environment, streams, folder, user and namespaces of the process that stands in for it.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import marshal
import os
import pkgutil
import resource
import runpy
import select
import signal
import socket
import struct
import sys
import tempfile
import weakref
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

import flocktune.orchestrator

# Besides those that the orchestrator's modules import at their top.
LIBRARIES = """
boto3 fastapi flask matplotlib.backends.backend_svg pydantic.v1 sklearn.linear_model sklearn.model_selection uvicorn
sqlalchemy.dialects.sqlite mlflow.store.model_registry.sqlalchemy_store mlflow.store.tracking.sqlalchemy_store
ray._private.runtime_env.agent.runtime_env_agent ray._private.thirdparty.pynvml ray.dashboard.agent ray.scripts.scripts
ray.dashboard.modules.reporter.reporter_agent ray.dashboard.modules.job.job_agent
ray.dashboard.modules.aggregator.aggregator_agent ray.dashboard.modules.log.log_manager
"""
_READ_AT_IMPORT = {
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",  # or Ray's agents end: the raylet isn't their parent
    # Ray's figures of each process's memory, which nothing reads.
    "METRICS_RECORD_INTERVAL_S": "3600",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
}
_HIGH_DESCRIPTOR = 500
_PIDFD_OPEN = 434  # the system call, which portable builds of Python leave out of `os`
_LIBC, _PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _CLONE_FS = ctypes.CDLL(None), 1, 4, 0x200


class Torch:
    """Loaded, but out of sight until it is imported, since flocktune looks whether an objective uses it."""

    def __init__(self):
        importlib.import_module("torch")
        self.modules = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "torch"}

    def find_spec(self, name, *details):
        return ModuleSpec(name, self) if name == "torch" else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.modules.update(self.modules)
        self.modules["torch"].default_generator.seed()


def preload():
    os.environ.update(_READ_AT_IMPORT)
    gc.disable()
    for name in LIBRARIES.split():
        importlib.import_module(name)
    sys.modules["torch"] = None
    for module in pkgutil.walk_packages(flocktune.orchestrator.__path__, "flocktune.orchestrator."):
        if ".callbacks." in module.name:  # transformers would remember that it found no torch
            continue
        with suppress(ImportError):  # it needs torch
            importlib.import_module(module.name)
    del sys.modules["torch"]
    sys.meta_path.insert(0, Torch())
    assert "mlflow.server" not in sys.modules, "it takes its settings from the environment as it is imported"
    for finalizer in weakref.finalize._registry:
        finalizer.atexit = False  # torch's would unregister its operators in every fork
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def enter(namespace, pid):
    """Tests that run as root give some processes mounts, a network or a whole host of their own."""
    with (theirs := Path(f"/proc/{pid}/ns/{namespace}")).open() as file:
        if _LIBC.setns(file.fileno(), 0) and not theirs.samefile(f"/proc/self/ns/{namespace}"):
            raise PermissionError(theirs)


def fork_beside(pid):
    """None if that process is gone, or its host."""
    fork = None
    with suppress(OSError):
        enter("pid", pid)
        fork = os.fork()
    if fork != 0:
        enter("pid", "self")
    return fork


def end_with(connection):
    """Has the kernel kill this process as soon as the other end closes."""
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)


def serve(listener, folder):
    """Returns only in a fork: with its stand-in's pid, user, request and descriptors."""
    forks = {}  # by a descriptor that is readable once the fork has ended
    while True:
        for ready in select.select([listener, *forks], [], [])[0]:
            if ready is not listener:
                pid, connection, link = forks.pop(ready)
                os.close(ready)
                link.unlink()
                with connection, suppress(ConnectionError):
                    connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            connection = listener.accept()[0]
            stand_in, *user = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            request, descriptors, _, _ = socket.recv_fds(connection, 1 << 20, 64)
            if (pid := fork_beside(stand_in)) == 0:
                os.setsid()
                end_with(connection)
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # in case it is gone already
                connection.send(b"%d" % os.getpid())
                for ended, (_, other, _) in forks.items():
                    os.close(ended)
                    other.close()
                connection.close()
                listener.close()
                return stand_in, user, marshal.loads(request), descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            if pid:
                (link := folder / str(stand_in)).symlink_to(str(pid))  # for benchmarks/harness.py
                forks[_LIBC.syscall(_PIDFD_OPEN, pid, 0)] = pid, connection, link


def take_the_place_of(pid, user, request, descriptors):
    _LIBC.unshare(_CLONE_FS)  # from any thread that a library has started, or the kernel refuses other mounts
    for namespace in ("ipc", "net", "uts", "mnt"):
        enter(namespace, pid)
    resource.setrlimit(resource.RLIMIT_NOFILE, request["open files"])
    if (uid := user[0]) != os.getuid():
        os.setgroups([])
        os.setgid(user[1])
        os.setuid(uid)
        _LIBC.prctl(_PR_SET_DUMPABLE, 1)  # or its entry in /proc would stay root's
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # no fork outlives the tests
    os.chdir(request["folder"])

    aside = [fcntl.fcntl(each, fcntl.F_DUPFD, _HIGH_DESCRIPTOR) for each in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(aside, request["descriptors"], strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)

    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in request["ignored"]:
        signal.signal(number, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.path[:] = request["path"]

    # What a new process would have found out for itself.
    tempfile.tempdir = None
    sys.modules["numpy.random"].seed()
    for name in ("ray._private.ray_constants", "ray.autoscaler._private.constants"):
        importlib.reload(sys.modules[name])


def run(arguments):
    """As the interpreter would."""
    flags = []
    while arguments[0] in ("-P", "-u"):
        flags.append(arguments.pop(0))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=stream is sys.stderr or "-u" in flags or "PYTHONUNBUFFERED" in os.environ)
    kind = arguments.pop(0) if arguments[0] in ("-c", "-m") else None
    sys.argv = arguments
    if "-P" not in flags:
        sys.path.insert(0, str(Path.cwd() if kind else Path(arguments[0]).parent))
    if kind == "-c":
        exec(arguments[0], {})
    elif kind == "-m":
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(arguments[0], run_name="__main__")


def main(listener, folder):
    status = 1

    @atexit.register  # first, so that it runs last
    def exit_without_unloading():
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)

    end_with(sys.stdin)
    if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
        return  # these tests needed no fork
    preload()
    stand_in, user, request, descriptors = serve(listener, folder)
    take_the_place_of(stand_in, user, request, descriptors)
    try:
        run(request["arguments"])
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
