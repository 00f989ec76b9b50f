"""A run folder as a worker reaches it: directly where it can, and else in pieces through the driver's node."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.trees import fetch_file, store_file

CHUNK_BYTES = 16 << 20  # all that a file of any size takes of Ray's object store, for each worker


@dataclass(frozen=True)
class Relay:
    run: Callable[..., Any]  # calls a function with these arguments, in a process on the driver's node
    staging: Path  # a folder there, for files on their way to or from S3
    is_needed: Callable[[], bool]


class RunFiles:
    def __init__(self, root: Location, relay: Relay | None = None) -> None:
        self.root, self._offered = root, relay

    @cached_property
    def _relay(self) -> Relay | None:
        return self._offered if self._offered and self._offered.is_needed() else None

    def call[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Runs it where the run folder can be read and written."""
        result: Result = self._relay.run(function, *arguments) if self._relay else function(*arguments)
        return result

    def put(self, source: Path, destination: Location) -> None:
        if not self._relay:
            store_file(source, destination)
            return
        staged = destination if isinstance(destination, Path) else self._relay.staging / uuid.uuid4().hex
        with source.open("rb") as file:
            is_last = False
            while not is_last:
                offset, chunk = file.tell(), file.read(CHUNK_BYTES)
                is_last = len(chunk) < CHUNK_BYTES
                self.call(_write_chunk, staged, offset, chunk, destination if is_last else None)

    def get(self, source: Location, destination: Path) -> None:
        if not self._relay:
            fetch_file(source, destination)
            return
        staged = source if isinstance(source, Path) else self._relay.staging / uuid.uuid4().hex
        destination.parent.mkdir(parents=True, exist_ok=True)
        receive_chunks(destination, partial(self.call, _read_staged_chunk, source, staged))


def receive_chunks(destination: Path, chunk_at: Callable[[int], bytes]) -> None:
    with destination.open("wb") as file:
        while file.write(chunk_at(file.tell())) == CHUNK_BYTES:
            pass


def read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)


def _write_chunk(staged: Path, offset: int, chunk: bytes, destination: Location | None) -> None:
    """The last chunk comes with the file's `destination`."""
    staged.parent.mkdir(parents=True, exist_ok=True)
    with staged.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(chunk)
        if destination == staged:
            file.flush()
            os.fsync(file.fileno())
    if destination and destination != staged:
        try:
            store_file(staged, destination)
        finally:
            staged.unlink()


def _read_staged_chunk(source: Location, staged: Path, offset: int) -> bytes:
    if source != staged and not offset:
        fetch_file(source, staged)
    chunk = read_chunk(staged, offset)
    if source != staged and len(chunk) < CHUNK_BYTES:
        staged.unlink()
    return chunk
