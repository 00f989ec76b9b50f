"""A user's function, as its worker sees it: in a process that is replaced when a job may have spoilt it."""

import logging
import re
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection

from flocktune.orchestrator.core.history import cause_of
from flocktune.orchestrator.own_code.callables import Signature
from flocktune.orchestrator.own_code.function_host import STACK_SIGNAL, Load, Ready
from flocktune.orchestrator.own_code.program import End, Program, Report, Start
from flocktune.orchestrator.own_code.workplace import Workplace, describe_exit

# Not with -m, or each process that the user's code spawns would import that module too.
_HOST = "import sys; from flocktune.orchestrator.own_code.function_host import main; main(*sys.argv[1:])"
_EXHAUSTED = re.compile(r"memory|CUDA|cuDNN|CUBLAS|NCCL|Too many open files|new thread|temporarily unavailable", re.I)
_EXIT_SECONDS = 5.0
_STACK_SECONDS = 0.3
_STACK_LINES = 40

logger = logging.getLogger(__name__)


class FunctionProgram(Program):
    signature: Signature
    _process: subprocess.Popen[bytes]

    def __init__(self, load: Load, seconds: float, workplace: Workplace, variables: Mapping[str, str]) -> None:
        """Loading may take `seconds`."""
        self._load, self._seconds, self._workplace, self._variables = load, seconds, workplace, variables
        self._stack_file = workplace.folder / "stack.txt"
        self._host: Connection | None = None
        self._key, self._failed_key, self._jobs_ended = "", "", 0  # in the present process
        self._own_causes: set[str] = set()  # of errors that a fresh process raises too

    def load(self) -> None:
        """Raises ValueError or DeviceError."""
        if self._host and self._process.poll() is None:
            return
        self._retire()
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", _HOST, str(theirs.fileno()), str(self._stack_file)]
            self._process = self._workplace.start(command, self._variables, pass_fds=[theirs.fileno()])
        self._host, self._failed_key, self._jobs_ended = Connection(ours.detach()), "", 0
        self._send(sys.path)
        self._send(self._load)
        deadline = time.monotonic() + self._seconds
        while not (news := self._receive(0.25)):
            if time.monotonic() > deadline:
                cause = f"importing it timed out after {self._seconds:.0f} s, which search.job_timeout can extend"
                raise ValueError(self.abort(cause))
        if isinstance(news, End):
            raise ValueError(f"importing it ended its process, with {news.error}")

    def start(self, job: Start) -> None:
        self._key = job.key
        self._send(job)

    def listen(self, seconds: float) -> Report | End | None:
        if not isinstance(news := self._receive(seconds), Ready):
            return news
        assert news.end
        self._jobs_ended += 1
        if news.leaked:
            logger.warning("The objective leaks %s, so its process is replaced", news.leaked)
        if self._may_be_spoilt(news.end.error) or news.leaked:
            self._retire(_EXIT_SECONDS)
        return news.end

    def answer(self, goes_on: bool) -> None:
        self._send(goes_on)

    def abort(self, cause: str) -> str:
        self._process.send_signal(STACK_SIGNAL)
        time.sleep(_STACK_SECONDS)
        self._retire()
        return f"{cause}{self._stack()}"

    def _may_be_spoilt(self, error: str | None) -> bool:
        """After an error it is, unless that comes of the parameters alone. Else each would cost the imports again."""
        earlier, self._failed_key = self._failed_key, self._key if error else ""
        if not error:
            return False
        cause = cause_of(error)
        if self._jobs_ended == 1:
            self._own_causes.add(cause)
        return cause not in self._own_causes or earlier not in ("", self._key) or bool(_EXHAUSTED.search(cause))

    def _receive(self, seconds: float) -> Report | Ready | End | None:
        """An `End` means that the process has died."""
        assert self._host
        # A fork of the job's may hold the socket open, so its end can't be waited for.
        has_died = self._process.poll() is not None
        with suppress(EOFError, OSError):
            if not self._host.poll(0 if has_died else seconds):
                return self._death() if has_died else None
            news: Report | Ready | Exception = self._host.recv()
            if isinstance(news, Exception):
                self._retire()
                raise news
            if isinstance(news, Ready):
                self.signature, self.device, self.secrets = news.signature, news.device, news.secrets
            return news
        return self._death()

    def _death(self) -> End:
        self._retire(_EXIT_SECONDS)
        return End(error=f"{describe_exit(self._process.returncode)}{self._stack()}", crashed=True)

    def _stack(self) -> str:
        """Indented, so that it isn't taken for a traceback, whose message comes last."""
        text = self._stack_file.read_text(errors="replace") if self._stack_file.exists() else ""
        lines = [line for line in text.partition("\nExtension modules")[0].splitlines() if line.strip()]
        return "".join(f"\n  {line}" for line in lines[-_STACK_LINES:])

    def _send(self, message: object) -> None:
        assert self._host
        with suppress(OSError):  # `_receive` tells how it died
            self._host.send(message)

    def _retire(self, grace: float = 0.0) -> None:
        if self._host:
            self._host.close()
        self._host = None
        self._workplace.end_processes(grace)
