"""Keeps one job's mess from the next in the same process: settings are put back, and leaks are noticed."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

_CHILD_COUNT_SECONDS = 1.0  # counting them reads every process of the machine
_LEAST_MEMORY_LEAK = 512 << 20
# torch's global settings that change a result, by the getter and the setter of each.
_TORCH_SETTINGS = {
    "is_grad_enabled": "set_grad_enabled",
    "get_default_dtype": "set_default_dtype",
    "get_num_threads": "set_num_threads",
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
    "get_float32_matmul_precision": "set_float32_matmul_precision",
}


class ProcessSettings:
    """As they are once the user's code is loaded."""

    def __init__(self) -> None:
        self._torch: dict[str, object] = {}

    def note_torch(self, torch: Any) -> None:
        for getter in _TORCH_SETTINGS:
            try:
                self._torch[getter] = getattr(torch, getter)()
            except RuntimeError:  # the precision has no single value once it is set for each backend
                self._torch.pop(getter, None)

    @contextmanager
    def restored(self) -> Iterator[None]:
        if torch := sys.modules.get("torch"):
            self.note_torch(torch)
        variables, handlers = dict(os.environ), {each: signal.getsignal(each) for each in signal.Signals}
        with ExitStack() as restore:
            restore.enter_context(chdir(Path.cwd()))
            for name in ("argv", "stdout", "stderr"):
                restore.callback(setattr, sys, name, getattr(sys, name))
            sys.argv = list(sys.argv)
            restore.callback(_restore_logging, list(logging.root.handlers), logging.root.level)
            restore.callback(multiprocessing.set_start_method, multiprocessing.get_start_method(True), force=True)
            restore.callback(_end_fork_server)
            try:
                yield
            finally:
                signal.alarm(0)
                for number, handler in handlers.items():
                    if handler is not None and signal.getsignal(number) != handler:
                        signal.signal(number, handler)
                if os.environ != variables:
                    os.environ.clear()
                    os.environ.update(variables)
                self._restore_torch()

    def _restore_torch(self) -> None:
        if torch := sys.modules.get("torch"):
            before = dict(self._torch)
            self.note_torch(torch)
            for getter, value in before.items():
                if self._torch.get(getter, value) != value:
                    getattr(torch, _TORCH_SETTINGS[getter])(value)


def _restore_logging(handlers: list[logging.Handler], level: int) -> None:
    logging.root.handlers[:] = handlers
    if logging.root.level != level:
        logging.root.setLevel(level)


def _end_fork_server() -> None:
    """Its forks have the environment of the job that started it. multiprocessing starts another once it is dead."""
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server and (pid := server._forkserver_pid) and not multiprocessing.active_children():
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


class LeakWatch:
    """What the first job leaves is taken for loaded data. Much more than that is a leak."""

    def __init__(self, threads: int) -> None:
        cores, self._process = os.cpu_count() or 1, psutil.Process()
        self._allowed = {
            "memory": max(_LEAST_MEMORY_LEAK, psutil.virtual_memory().total * threads / cores / 4),
            "GPU memory": 0.05,
            "open files": min(1024, abs(resource.getrlimit(resource.RLIMIT_NOFILE)[0])) / 4,
            "threads": 64 + 2 * cores,
            "child processes": 16 + cores,
        }
        self._first: dict[str, float] = {}
        self._counted_at = 0.0

    def leaked(self) -> str | None:
        """Call after each job. Returns what it has too much of."""
        if _gpu_share():
            gc.collect()  # a model in a reference cycle would keep its memory from the next job
        if not self._too_much():
            return None
        gc.collect()
        self._counted_at = 0.0
        return self._too_much()

    def _too_much(self) -> str | None:
        process = self._process
        held = {
            "memory": process.memory_info().rss,
            "GPU memory": _gpu_share(),
            "open files": process.num_fds(),
            "threads": process.num_threads(),
        }
        if time.monotonic() - self._counted_at > _CHILD_COUNT_SECONDS:
            held["child processes"], self._counted_at = len(process.children(recursive=True)), time.monotonic()
        self._first = self._first or held
        return next((name for name, amount in held.items() if amount - self._first[name] > self._allowed[name]), None)


def _gpu_share() -> float:
    """Of the device's memory, what torch's tensors take."""
    if not (torch := sys.modules.get("torch")) or not torch.cuda.is_initialized():
        return 0.0
    return float(torch.cuda.memory_allocated() / torch.cuda.get_device_properties().total_memory)
