"""One driver for each run folder: the kernel's lock on a disk, and a lease on S3."""

import fcntl
import math
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.s3 import WRITE_INTERVAL, ObjectInfo, S3Path

RENEWAL_SECONDS, EXPIRY_SECONDS = 2.0, 15.0
_PATIENCE = 1.0  # seconds; `status` holds a disk's lock for an instant to see whether it is free


def lock_at(path: Location) -> DiskLock | Lease:
    return Lease(path) if isinstance(path, S3Path) else DiskLock(path)


class DiskLock:
    """The kernel frees it when its process ends, however it ends."""

    lost, owner = False, ""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None

    def acquire(self) -> bool:
        file, deadline = self.path.open("ab"), time.monotonic() + _PATIENCE
        while not _try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                file.close()
                return False
            time.sleep(0.05)
        self._file = file
        return True

    def renew(self) -> None:
        """It doesn't run out."""

    def release(self) -> None:
        if self._file:
            # Closing alone would leave it held by any process forked from this one.
            fcntl.flock(self._file, fcntl.LOCK_UN)
            self._file.close()
            self._file = None

    def is_owned_by(self, owner: str) -> bool:
        """It can't be taken from a driver that lives."""
        return True

    def is_held(self) -> bool:
        if not self.path.exists():
            return False
        with self.path.open("rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)


class Lease:
    """An object that its holder keeps rewriting, each time on condition that no one else has. Empty, it is free.

    A holder that was only cut off may come back after another has taken over. It then finds the lease `lost`, and the
    journal's next segment taken.
    """

    def __init__(self, path: S3Path) -> None:
        self.path = path
        self.lost, self.owner = False, uuid.uuid4().hex
        self._etag: str | None = None
        self._unsent = self._fresh_content()
        self._answered_at = self._held_at = -math.inf  # when its last write ended, and its last good one began
        self._writing = threading.Lock()
        self._released = threading.Event()

    def acquire(self) -> bool:
        """Waits until the holder shows life by renewing, or its lease runs out."""
        first = found = self._info()
        while _is_live(found):
            time.sleep(0.5)
            if (found := self._info()) and first and found.size and found.etag != first.etag:
                return False
        try:
            self._etag = self._write(self._fresh_content(), found.etag if found else None)
        except FileExistsError:
            return False
        self._require_conditional_writes()
        self._released = threading.Event()
        threading.Thread(target=self._keep_renewing, args=(self._released,), daemon=True).start()
        return True

    def renew(self) -> None:
        with self._writing:
            if self._etag and not self.lost and not self._was_just_renewed():
                try:
                    # The same content until it is known to have arrived, so that it is then recognized as ours.
                    self._etag = self._write(self._unsent, self._etag)
                    self._unsent = self._fresh_content()
                except FileExistsError, FileNotFoundError:
                    self.lost = True

    def release(self) -> None:
        self._released.set()
        with self._writing, suppress(OSError):  # it runs out by itself
            etag, self._etag = self._etag, None
            if etag and not self.lost:
                self._write(b"", etag)

    def is_held(self) -> bool:
        return _is_live(self._info())

    def is_owned_by(self, owner: str) -> bool:
        return self.path.read_bytes().startswith(owner.encode())

    def _write(self, content: bytes, etag: str | None) -> str:
        time.sleep(max(0, self._answered_at + WRITE_INTERVAL - time.monotonic()))
        sent_at = time.monotonic()
        try:
            etag = self.path.write_if_unchanged(content, etag)
        finally:
            self._answered_at = time.monotonic()
        self._held_at = sent_at
        return etag

    def _was_just_renewed(self) -> bool:
        """Then it has most of its time left, and no one can have taken it."""
        return time.monotonic() - self._held_at < RENEWAL_SECONDS

    def _require_conditional_writes(self) -> None:
        """Some stores accept the conditions and ignore them."""
        for etag in (None, f'"{"0" * 32}"'):
            try:
                self._write(b"", etag)
            except FileExistsError:
                continue
            raise InputError(
                f"{self.path.parent}: this store ignores If-None-Match or If-Match on a write, so two drivers could "
                "run one search. Upgrade it, or keep the run folder on a file system"
            )

    def _fresh_content(self) -> bytes:
        return f"{self.owner} {uuid.uuid4().hex}".encode()

    def _info(self) -> ObjectInfo | None:
        with suppress(FileNotFoundError):
            return self.path.info()
        return None

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(OSError):  # an outage is the journal's to report
                self.renew()


def _is_live(lease: ObjectInfo | None) -> bool:
    return lease is not None and lease.size > 0 and lease.age <= EXPIRY_SECONDS


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
