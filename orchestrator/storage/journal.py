"""The append-only record of a search: numbered, checksummed JSON lines."""

import json
import time
import zlib
from collections.abc import Iterator
from typing import cast

from flocktune.orchestrator.core.records import Record
from flocktune.orchestrator.storage.segments import DiskAppender, DiskSegments, S3Appender, S3Segments
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.s3 import S3Path

_PREFIX_BYTES = len(b'{"crc":"00000000","record":')


def _frame(payload: bytes) -> bytes:
    return b'{"crc":"%08x","record":%s}\n' % (zlib.crc32(payload), payload)


class JournalReader:
    """Reads a journal, and on later calls what was added since. Reading changes nothing."""

    def __init__(self, directory: Location) -> None:
        self._segments = S3Segments(directory) if isinstance(directory, S3Path) else DiskSegments(directory)
        self.count = 0

    def read(self) -> Iterator[Record]:
        for path, number, line in self._segments.unread_lines():
            payload = line[_PREFIX_BYTES:-2]
            if line != _frame(payload):
                raise self._damage(path, number, "its checksum does not match")
            record: Record = json.loads(payload)
            if record["n"] != self.count:
                raise self._damage(path, number, f"record {record['n']} stands where record {self.count} should")
            self.count += 1
            yield record

    def writer(self) -> JournalWriter:
        """Goes on from the last record read."""
        return JournalWriter(self._segments.appender(), self.count)

    def _damage(self, path: Location, line: int, cause: str) -> InputError:
        return InputError(
            f"{path}, line {line}: the journal is damaged: {cause}. Nothing was changed. Restore the file, or "
            f"to keep only the {self.count} records before it, delete that line and all later lines and segments"
        )


class JournalWriter:
    """Nothing may act on a record until `commit` has returned."""

    def __init__(self, appender: DiskAppender | S3Appender, count: int) -> None:
        self._appender, self._count = appender, count
        self._unwritten = bytearray()

    def append(self, record: Record) -> Record:
        """Returns the record as it is stored, with its number and time."""
        stored = cast(Record, {"n": self._count, "time": round(time.time(), 3), **record})
        self._unwritten += _frame(json.dumps(stored, separators=(",", ":")).encode())
        self._count += 1
        return stored

    def commit(self) -> None:
        if self._unwritten:
            self._appender.drain(self._unwritten)

    def close(self) -> None:
        self._appender.close()
