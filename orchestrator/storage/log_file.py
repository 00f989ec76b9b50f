"""`ray.log`: what Ray and the user's code print, less any credentials.

A process of its own writes it, so that it is whole however the driver ends, and a full pipe never stops the driver.
"""

import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flocktune.orchestrator.core.redaction import redact
from flocktune.trainer.files.locations import Location, location
from flocktune.trainer.files.s3 import S3Path

_UPLOAD_SECONDS = 10.0
_BYTES_KEPT_ON_S3 = 4 << 20  # the end of the log, since each upload sends all of it
_LONGEST_LINE = 1 << 20
_STDIN = 0


def start_log_writer(log: Location, echo: bool) -> subprocess.Popen[bytes]:
    """It writes down its standard input, until that ends. With `echo`, it also goes to this process's own errors."""
    if isinstance(log, Path):
        log.touch()
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(log)],
        stdin=subprocess.PIPE,
        stdout=sys.stderr if echo else subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def filter_descriptor(descriptor: int, folder: Path) -> None:
    """Blank all that this process and its children write to it, by this node's environment and `folder`'s .env."""
    command = [sys.executable, "-P", "-m", __name__]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=descriptor, stderr=subprocess.DEVNULL, cwd=folder, start_new_session=True
    )
    assert process.stdin
    with process.stdin:
        os.dup2(process.stdin.fileno(), descriptor)


def _redacted_input() -> Iterator[bytes]:
    """Whole lines, so that no credential is cut in two; and nothing, now and then, while no input comes."""
    unfinished = b""
    while True:
        if not select.select([_STDIN], [], [], _UPLOAD_SECONDS)[0]:
            yield b""
            continue
        unfinished += (chunk := os.read(_STDIN, 1 << 16))
        whole = not chunk or len(unfinished) > _LONGEST_LINE
        end = len(unfinished) if whole else max(unfinished.rfind(b"\n"), unfinished.rfind(b"\r")) + 1
        # Ray's dashboard serves no part of a job's log that isn't valid UTF-8.
        lines, unfinished = redact(unfinished[:end].decode(errors="backslashreplace")).encode(), unfinished[end:]
        with suppress(OSError):
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()
        yield lines
        if not chunk:
            return


def _append(log: Path) -> None:
    for lines in filter(None, _redacted_input()):
        with suppress(OSError), log.open("ab") as file:  # a full disk is the journal's to report
            file.write(lines)


def _upload(log: S3Path) -> None:
    unsent, sent_at = b"", time.monotonic()

    def send() -> None:
        nonlocal unsent, sent_at
        with suppress(OSError):
            if unsent:
                log.write_bytes(((log.read_bytes() if log.exists() else b"") + unsent)[-_BYTES_KEPT_ON_S3:])
                unsent = b""
        sent_at = time.monotonic()

    for lines in _redacted_input():
        unsent = (unsent + lines)[-_BYTES_KEPT_ON_S3:]
        if time.monotonic() - sent_at >= _UPLOAD_SECONDS:
            send()
    send()


if __name__ == "__main__":
    destination = location(sys.argv[1] if sys.argv[1:] else os.devnull)
    _upload(destination) if isinstance(destination, S3Path) else _append(destination)
