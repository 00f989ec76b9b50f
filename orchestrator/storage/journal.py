"""The append-only record of a search: numbered segments of checksummed JSON lines, one segment for each driver."""

import errno
import json
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.history import Record
from flocktune.orchestrator.storage.durable import sync_directory

_PREFIX_BYTES = len(b'{"crc":"00000000","record":')
_RESERVE_BYTES = 256 * 1024


def _frame(payload: bytes) -> bytes:
    return b'{"crc":"%08x","record":%s}\n' % (zlib.crc32(payload), payload)


def _segments(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9]" * 6 + ".jsonl"))


class JournalReader:
    """Reads a journal, and on later calls what was added since. It changes nothing on disk."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._segment = self._offset = self._line = 0
        self.count = 0

    def read(self) -> Iterator[Record]:
        for index, path in enumerate(_segments(self._directory)[self._segment :], self._segment):
            if index != self._segment:
                self._segment, self._offset, self._line = index, 0, 0
            with path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break  # torn, or still being written; if it mattered, the next record's number shows the gap
                    self._offset += len(line)
                    self._line += 1
                    yield self._decode(line, path)

    def _decode(self, line: bytes, path: Path) -> Record:
        payload = line[_PREFIX_BYTES:-2]
        if line != _frame(payload):
            raise self._damage(path, "its checksum does not match")
        record: Record = json.loads(payload)
        if record["n"] != self.count:
            raise self._damage(path, f"record {record['n']} stands where record {self.count} should")
        self.count += 1
        return record

    def _damage(self, path: Path, cause: str) -> InputError:
        return InputError(
            f"{path}, line {self._line}: the journal is damaged: {cause}. Nothing was changed. Restore the file, or "
            f"to keep only the {self.count} records before it, delete that line and all later lines and segments"
        )


class JournalWriter:
    """Appends to a new segment. Nothing may act on a record until `commit` has returned."""

    def __init__(self, directory: Path, count: int) -> None:
        directory.mkdir(exist_ok=True)
        # Space set aside, so that the scores in hand can still be written when the disk fills.
        self._reserve = directory / "reserve"
        self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        last = max((int(path.stem) for path in _segments(directory)), default=0)
        self._file = (directory / f"{last + 1:06}.jsonl").open("xb", buffering=0)
        sync_directory(directory)
        sync_directory(directory.parent)
        self._count = count
        self._unwritten = bytearray()

    def append(self, record: Record) -> Record:
        """Returns the record as it is stored, with its number and time."""
        stored = {"n": self._count, "time": round(time.time(), 3), **record}
        self._unwritten += _frame(json.dumps(stored, separators=(",", ":")).encode())
        self._count += 1
        return stored

    def commit(self) -> None:
        try:
            self._flush()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._reserve.unlink(missing_ok=True)
                self._flush()
            raise

    def close(self) -> None:
        self._file.close()
        self._reserve.unlink(missing_ok=True)

    def _flush(self) -> None:
        if not self._unwritten:
            return
        while self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]
        os.fsync(self._file.fileno())
