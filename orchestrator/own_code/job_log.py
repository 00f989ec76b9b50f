"""A command's output for one job, less any credentials, in the run folder's `logs/`."""

import logging
import time
from pathlib import Path

from flocktune.orchestrator.storage.log_file import UPLOAD_SECONDS, append_to_log, redacted_lines
from flocktune.orchestrator.storage.run_files import CHUNK_BYTES, RunFiles

_END_BYTES, _END_LINES = 3000, 30

logger = logging.getLogger(__name__)


class JobLog:
    def __init__(self, files: RunFiles, key: str) -> None:
        self._files, self._name = files, f"logs/{key}.log"
        self._interval = 1.0 if isinstance(files.root, Path) else UPLOAD_SECONDS
        self._unsent, self._end, self._sent_at = bytearray(), b"", time.monotonic()

    def add(self, lines: bytes) -> None:
        text = redacted_lines(lines)
        self._unsent += text
        self._end = (self._end + text)[-_END_BYTES:]

    def with_end(self, message: str) -> str:
        """The message comes last, where a traceback has its own."""
        lines = self._end.decode(errors="ignore").splitlines()[-_END_LINES:]
        return "\n".join([*lines, f"{message}. Its log is {self._name} in the run folder."])

    def send_if_due(self) -> None:
        if time.monotonic() - self._sent_at > self._interval or len(self._unsent) > CHUNK_BYTES:
            self._send()

    def close(self, message: str = "") -> str:
        """Ends the log with the message, and returns it `with_end`."""
        error = self.with_end(message)
        self.add(f"{message}\n".encode(errors="replace") if message else b"")
        self._send()
        return error

    def _send(self) -> None:
        try:
            if self._unsent:
                self._files.call(append_to_log, self._files.root / self._name, bytes(self._unsent))
        except OSError as error:  # which is no reason to lose the training
            logger.warning("A part of %s is lost: %s", self._name, error)
        self._unsent.clear()
        self._sent_at = time.monotonic()
