"""Blanks what a process prints before it leaves, since only that process knows the credentials that its code loads."""

import sys
from collections.abc import Iterable
from typing import Any, TextIO

from flocktune.orchestrator.core.redaction import redact


def redact_standard_streams() -> None:
    """For flocktune's own processes, never a host program's."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _RedactedStream):
            setattr(sys, name, _RedactedStream(stream))


class _RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # Libraries write bytes to see whether a stream takes them, and the stream must give its own answer.
        self._stream.write(redact(text) if isinstance(text, str) and text.strip() else text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
