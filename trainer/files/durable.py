"""Writes that survive a power cut whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flocktune.trainer.files.locations import Location

PARTIAL_SUFFIX = ".partial"


def write_durably(path: Location, content: bytes) -> None:
    if not isinstance(path, Path):
        path.write_bytes(content)
        return
    with drafted(path) as draft:
        draft.write_bytes(content)
    sync_directory(path.parent)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
