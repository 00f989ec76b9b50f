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

UPLOAD_SECONDS = 10.0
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


def whole_lines(output: bytes, is_last: bool) -> tuple[bytes, bytes]:
    """What can be redacted now without cutting a credential in two, and the rest."""
    whole = is_last or len(output) > _LONGEST_LINE
    end = len(output) if whole else max(output.rfind(b"\n"), output.rfind(b"\r")) + 1
    return output[:end], output[end:]


def redacted_lines(lines: bytes) -> bytes:
    """Also valid UTF-8, since Ray's dashboard serves no part of a job's log that isn't."""
    return redact(lines.decode(errors="backslashreplace")).encode() if lines else b""


def append_to_log(log: Location, lines: bytes) -> None:
    if isinstance(log, S3Path):
        log.write_bytes(((log.read_bytes() if log.exists() else b"") + lines)[-_BYTES_KEPT_ON_S3:])
        return
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        file.write(lines)


def _redacted_input() -> Iterator[bytes]:
    """Whole lines; and nothing, now and then, while no input comes."""
    unfinished = b""
    while True:
        if not select.select([_STDIN], [], [], UPLOAD_SECONDS)[0]:
            yield b""
            continue
        chunk = os.read(_STDIN, 1 << 16)
        lines, unfinished = whole_lines(unfinished + chunk, is_last=not chunk)
        lines = redacted_lines(lines)
        with suppress(OSError):
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()
        yield lines
        if not chunk:
            return


def _append(log: Path) -> None:
    for lines in filter(None, _redacted_input()):
        with suppress(OSError):  # a full disk is the journal's to report
            append_to_log(log, lines)


def _upload(log: S3Path) -> None:
    unsent, sent_at = b"", time.monotonic()

    def send() -> None:
        nonlocal unsent, sent_at
        with suppress(OSError):
            if unsent:
                append_to_log(log, unsent)
                unsent = b""
        sent_at = time.monotonic()

    for lines in _redacted_input():
        unsent = (unsent + lines)[-_BYTES_KEPT_ON_S3:]
        if time.monotonic() - sent_at >= UPLOAD_SECONDS:
            send()
    send()


if __name__ == "__main__":
    destination = location(sys.argv[1] if sys.argv[1:] else os.devnull)
    _upload(destination) if isinstance(destination, S3Path) else _append(destination)
