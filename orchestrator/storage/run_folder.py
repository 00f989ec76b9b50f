"""The folder that holds one search. Nothing in it names its own location, so it can be moved."""

import fcntl
import json
import os
import shutil
import time
import uuid
from pathlib import Path
from typing import Any, BinaryIO

from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.history import Record
from flocktune.orchestrator.storage.durable import PARTIAL_SUFFIX, write_durably
from flocktune.orchestrator.storage.journal import JournalReader
from flocktune.orchestrator.storage.state import SearchState

FORMAT_VERSION = 1
_LOCK_PATIENCE = 1.0  # seconds; `status` holds the lock for an instant to see whether it is free


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.header = self.path / "run.json"
        self.journal = self.path / "journal"
        self.checkpoints = self.path / "checkpoints"
        self.winner = self.path / "winner"
        self.tracking_status = self.path / "mlflow.json"
        self.log = self.path / "ray.log"
        self._lock_path = self.path / "driver.lock"
        self._lock: BinaryIO | None = None
        self._made_here = False

    def model(self, evaluation: int | None) -> Path:
        """Where a final training's files go. None stands for defaults that lie outside the space."""
        return self.path / "models" / ("defaults" if evaluation is None else f"evaluation-{evaluation}")

    def create(self, config: dict[str, Any]) -> None:
        """Make and lock the folder. From here on the search can be resumed."""
        self._require_unused()
        try:
            self._made_here = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self.lock()
            self._require_unused()
            header = {"format": FORMAT_VERSION, "id": uuid.uuid4().hex, "created": time.time(), "config": config}
            write_durably(self.header, json.dumps(header, indent=2).encode())
        except OSError as error:
            raise InputError(f"{self.path}: can't make the run folder: {error.strerror}") from None

    def discard(self) -> None:
        """Undo `create`, for a search that was refused before it had any results."""
        shutil.rmtree(self.journal, ignore_errors=True)
        for path in (self.header, self.log, self._lock_path):
            path.unlink(missing_ok=True)
        if self._made_here:
            self.path.rmdir()

    def read_header(self) -> dict[str, Any]:
        try:
            header: dict[str, Any] = json.loads(self.header.read_bytes())
            if header["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.header}: run folder format {header['format']} is newer than this flocktune reads "
                    f"(format {FORMAT_VERSION}); upgrade flocktune"
                )
            return {key: header[key] for key in ("id", "created", "config")}
        except OSError as error:
            raise InputError(f"{self.path} is not a run folder: {self.header.name}: {error.strerror}") from None
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{self.header} is damaged ({error}). Nothing was changed") from None

    def read(self) -> tuple[SearchState, list[Record]]:
        state = SearchState(**self.read_header())
        records = list(JournalReader(self.journal).read())
        if not records and (self.tracking_status.exists() or self.winner.exists()):
            raise InputError(f"{self.journal}: the journal is missing or empty, though this search has run")
        for record in records:
            state.apply(record)
        return state, records

    def lock(self) -> None:
        """Become the folder's one driver. The kernel frees the lock when the process ends, however it ends."""
        try:
            file = self._lock_path.open("ab")
        except OSError as error:
            raise InputError(f"{self._lock_path}: {error.strerror}") from None
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not _try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                file.close()
                raise InputError(f"{self.path}: another driver is running this search")
            time.sleep(0.05)
        self._lock = file

    def unlock(self) -> None:
        if self._lock:
            # Closing alone would leave it held by any process forked from this one.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            self._lock.close()
            self._lock = None

    def has_driver(self) -> bool:
        if not self._lock_path.exists():
            return False
        with self._lock_path.open("rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)

    def _require_unused(self) -> None:
        if self.header.exists():
            raise InputError(
                f"{self.path} already holds a search: continue it with `flocktune resume`, or name another"
            )
        leftovers = {self._lock_path.name, self.header.name + PARTIAL_SUFFIX}
        if self.path.exists() and (self.path.is_file() or {each.name for each in self.path.iterdir()} - leftovers):
            raise InputError(f"{self.path} exists and is not an empty folder; name another run folder")


def new_run_path(name: str) -> Path:
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
