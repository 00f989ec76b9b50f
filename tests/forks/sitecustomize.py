"""Runs at the start of each Python that the tests cause, and has the fork server run the programs named below.

This process then stands in for the fork: it passes signals on, and ends as the fork does.
"""

import marshal
import os
import re
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

# Any other program starts afresh, as does each one whose FORK_SERVER is empty.
FORKED = (
    r"\S*/bin/(flocktune|ray|mlflow)",
    r"\S*/ray/\S*\.py",
    r"-m (mlflow|uvicorn|flocktune\S*follower)",
    r"-c from multiprocessing\.(spawn|forkserver)",
)


def pass_on(number, fork):
    if number == signal.SIGINT:
        os.killpg(fork, number)  # as Ctrl-C does
    elif "run-submitted" in sys.orig_argv:
        import psutil

        for process in (psutil.Process(fork), *psutil.Process(fork).children(recursive=True)):  # as Ray stops a job
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    else:
        os.kill(fork, number)


def stand_in(server):
    descriptors = [int(each.name) for each in Path("/proc/self/fd").iterdir() if each.exists()]
    descriptors.remove(server.fileno())
    request = {
        "arguments": sys.orig_argv[1:],
        "path": sys.path,
        "environment": dict(os.environ),
        "folder": str(Path.cwd()),
        "descriptors": descriptors,
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "blocked": list(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ()))),
        "ignored": [int(each) for each in signal.Signals if signal.getsignal(each) == signal.SIG_IGN],
    }
    socket.send_fds(server, [marshal.dumps(request)], descriptors)
    for descriptor in descriptors:
        os.close(descriptor)

    fork = int(server.recv(16))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: pass_on(number, fork))
    if (status := int(server.recv(16))) < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


if os.environ.get("FORK_SERVER") and re.match(f"(-[Pu] )*({'|'.join(FORKED)})( |$)", " ".join(sys.orig_argv[1:])):
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(f"{os.environ['FORK_SERVER']}/socket")
    try:
        stand_in(server)
    finally:
        os._exit(70)  # or the program would run here as well
