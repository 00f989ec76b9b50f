"""A scratch folder and the processes of the user's code, none of which outlives the process that made them."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_MARK = "FLOCKTUNE_SCRATCH"  # inherited even by a process that leaves its group, as torchrun's do


class Workplace:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="flocktune-")).resolve()
        self._process: subprocess.Popen[bytes] | None = None
        self._guard = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._guard.wait()  # it goes on as a daemon

    def start(self, command: Sequence[str], variables: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
        """One at a time, in a process group of its own."""
        environment = {**variables, _MARK: str(self.folder), "PYTHONUNBUFFERED": "1"}
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ())  # a child would inherit what Ray's threads block
        try:
            self._process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True, **options
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        self._tell_guard(self._process.pid)
        return self._process

    def send(self, number: signal.Signals) -> None:
        """To the process's group, and to those of its descendants that have left that."""
        import psutil

        if self._process:
            _signal_group(group := self._process.pid, number)
            with suppress(psutil.Error):
                for each in psutil.Process(group).children(recursive=True):
                    with suppress(psutil.Error, OSError):
                        if os.getpgid(each.pid) != group:
                            each.send_signal(number)

    def end_processes(self, grace: float = 0.0) -> None:
        """The process has `grace` seconds to end by itself. All that it started is killed."""
        if process := self._process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            _kill_all(process.pid, self.folder)
            process.wait()
            self._process = None
            self._tell_guard(0)

    def close(self) -> None:
        self.end_processes()
        shutil.rmtree(self.folder, ignore_errors=True)
        assert self._guard.stdin
        self._guard.stdin.close()

    def _tell_guard(self, group: int) -> None:
        assert self._guard.stdin
        with suppress(BrokenPipeError):
            self._guard.stdin.write(b"%d\n" % group)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    names = {each.value: each.name for each in signal.Signals}
    cause = "often for want of memory" if -status == signal.SIGKILL else signal.strsignal(-status)
    return f"{names.get(-status, f'signal {-status}')} ({cause})"


def _signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _kill_all(group: int, folder: Path) -> None:
    import psutil

    _signal_group(group, signal.SIGKILL)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get(_MARK) == str(folder):
                process.kill()


def _guard(folder: Path) -> None:
    """Reads each process group's number, until the pipe ends with the process that writes them."""
    if os.fork():  # out of the family, which Ray and the janitor kill as one
        os._exit(0)
    group = 0
    for line in sys.stdin:
        group = int(line)
    if group:
        _kill_all(group, folder)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(Path(sys.argv[1]))
