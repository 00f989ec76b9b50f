"""A user's command: a process for each job, which reports by printing lines of JSON."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from flocktune.orchestrator.core.records import Metrics
from flocktune.orchestrator.own_code.command_line import filled_in, named_values, placeholders
from flocktune.orchestrator.own_code.job_log import JobLog
from flocktune.orchestrator.own_code.program import End, Program, Report, Start, numbers_in
from flocktune.orchestrator.own_code.workplace import Workplace, describe_exit
from flocktune.orchestrator.storage.log_file import whole_lines
from flocktune.orchestrator.storage.run_files import RunFiles

_STOP_SECONDS = 5.0  # between SIGTERM and SIGKILL
_LOOK_SECONDS = 0.05  # a child of the command may hold its output open after it has ended
_PIPE_BYTES = 1 << 20  # the most that a pipe holds


def program_path() -> str:
    """So that `python` is found even where flocktune's environment isn't activated."""
    return os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])


class CommandProgram(Program):
    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        metric: str,
        device: str,
        files: RunFiles | None,
        workplace: Workplace,
        variables: Mapping[str, str],
    ) -> None:
        self._arguments, self._folder, self._metric, self.device = arguments, folder, metric, device
        self._files, self._workplace, self._variables = files, workplace, {**variables, "PATH": program_path()}
        self._resumes = "step" in placeholders(arguments)
        self._news: deque[Report | End] = deque()
        self._unfinished: dict[int, bytes] = {}  # by open pipe, the start of a line
        self._held: Metrics = {}  # needed metrics from lines without the score, for the next report or the end
        self._is_paused = False

    def start(self, job: Start) -> None:
        assert self._files
        own = {"fold": job.fold, "seed": job.seed, "directory": str(job.directory), "step": job.step}
        command = filled_in(self._arguments, named_values(job.params) | own)
        self._needed, self._held = job.needed, {}
        self._log = JobLog(self._files, job.key)
        self._log.add(os.fsencode(f"$ {shlex.join(command)}\n"))
        try:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            self._process = self._workplace.start(command, self._variables, cwd=self._folder, **pipes)
        except (OSError, ValueError) as error:
            self._news.append(End(error=self._log.close(f"The command can't be started: {error}")))
            return
        assert self._process.stdout and self._process.stderr
        self._output = self._process.stdout.fileno()
        self._unfinished = dict.fromkeys([self._output, self._process.stderr.fileno()], b"")

    def listen(self, seconds: float) -> Report | End | None:
        deadline = time.monotonic() + seconds
        while not self._news and time.monotonic() < deadline:
            if self._process.poll() is not None:
                self._end()
            elif self._unfinished:
                self._read(_LOOK_SECONDS)
            else:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_LOOK_SECONDS)
        if not self._news:
            return None
        if isinstance(news := self._news.popleft(), Report) and news.checkpoint:
            self._workplace.send(signal.SIGSTOP)
            self._is_paused = True
            self._read(0)
            if any(isinstance(each, Report) for each in self._news):  # the folder is no longer that of this step
                return Report(news.metrics, checkpoint=False)
        return news

    def answer(self, goes_on: bool) -> None:
        if not goes_on:
            self._workplace.send(signal.SIGTERM)
        if self._is_paused:
            self._workplace.send(signal.SIGCONT)
            self._is_paused = False
        if not goes_on:
            self._close(_STOP_SECONDS)
            self._log.close("The search stopped this job.")
            self._news = deque([End()])

    def abort(self, cause: str) -> str:
        self._close()
        self._news.clear()
        return self._log.close(cause)

    def _end(self) -> None:
        self._close()
        if status := self._process.returncode:
            error = self._log.close(f"The command ended with {describe_exit(status)}")
            self._news.append(End(error=error, crashed=status < 0))
        else:
            unscored = self._log.with_end(f"The command printed no line of JSON with a number for {self._metric!r}")
            self._log.close()
            self._news.append(End(self._held, unscored))

    def _close(self, grace: float = 0.0) -> None:
        self._workplace.end_processes(grace)
        self._is_paused = False
        self._read(0)
        for pipe, rest in self._unfinished.items():
            self._take(pipe, rest)
        self._unfinished = {}
        with self._process:  # which closes its pipes
            pass

    def _read(self, seconds: float) -> None:
        poll = select.poll()
        for pipe in self._unfinished:
            poll.register(pipe, select.POLLIN)
        for pipe, _ in poll.poll(1000 * seconds):
            chunk = os.read(pipe, _PIPE_BYTES)
            lines, self._unfinished[pipe] = whole_lines(self._unfinished[pipe] + chunk, is_last=not chunk)
            self._take(pipe, lines)
            if not chunk:
                del self._unfinished[pipe]
        self._log.send_if_due()

    def _take(self, pipe: int, lines: bytes) -> None:
        self._log.add(lines)
        if pipe == self._output:
            self._news += filter(None, map(self._report_in, lines.splitlines()))

    def _report_in(self, line: bytes) -> Report | None:
        if line.lstrip().startswith(b"{"):
            with suppress(ValueError, RecursionError):
                values = json.loads(line)
                checkpoint = values.pop("checkpoint", self._resumes)
                if self._metric in (numbers := numbers_in(values, self._metric, *self._needed)):
                    held, self._held = self._held, {}
                    return Report(held | numbers, bool(checkpoint))
                self._held |= {name: numbers[name] for name in self._needed if name in numbers}
        return None
