"""The numbered files that hold a journal's lines: one for each driver on a disk, and one for each commit on S3."""

import errno
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

from flocktune.trainer.errors import SearchError
from flocktune.trainer.files.locations import Location, children
from flocktune.trainer.files.output import sync_directory
from flocktune.trainer.files.s3 import PARALLEL_REQUESTS, S3Path

SEGMENTS_PER_PACK = 200
_LAST_SEGMENT = 999_999
_RESERVE_BYTES = 256 * 1024
_SEGMENT, _PACK = re.compile(r"\d{6}\.jsonl"), re.compile(r"(\d{6})-(\d{6})\.jsonl")

Line = tuple[Location, int, bytes]  # its file, its number there, and its content


def _segment_name(number: int) -> str:
    return f"{number:06}.jsonl"


def _disk_segments(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9]" * 6 + ".jsonl"))


def _whole(lines: Iterable[bytes]) -> Iterator[bytes]:
    """A last line may be torn, or still being written. If it mattered, the next record's number shows the gap."""
    return itertools.takewhile(lambda line: line.endswith(b"\n"), lines)


class DiskSegments:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._index = self._offset = self._line = 0

    def unread_lines(self) -> Iterator[Line]:
        for index, path in enumerate(_disk_segments(self._directory)[self._index :], self._index):
            if index != self._index:
                self._index, self._offset, self._line = index, 0, 0
            with path.open("rb") as file:
                file.seek(self._offset)
                for line in _whole(file):
                    self._offset += len(line)
                    self._line += 1
                    yield path, self._line, line

    def appender(self) -> DiskAppender:
        return DiskAppender(self._directory)


class DiskAppender:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        # Space set aside, so that the scores in hand can still be written when the disk fills.
        self._reserve = directory / "reserve"
        self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        last = max((int(path.stem) for path in _disk_segments(directory)), default=0)
        self._file = (directory / _segment_name(last + 1)).open("xb", buffering=0)
        sync_directory(directory)
        sync_directory(directory.parent)

    def drain(self, unwritten: bytearray) -> None:
        try:
            self._write(unwritten)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._reserve.unlink(missing_ok=True)
                self._write(unwritten)
            raise

    def close(self) -> None:
        self._file.close()
        self._reserve.unlink(missing_ok=True)

    def _write(self, unwritten: bytearray) -> None:
        while unwritten:
            del unwritten[: self._file.write(unwritten)]
        os.fsync(self._file.fileno())


class S3Segments:
    """Segments are never deleted, since that would free a number for a driver that has been replaced.

    A pack repeats a run of them in one object, and only spares a reader their requests.
    """

    def __init__(self, directory: S3Path) -> None:
        self._directory = directory
        self._last = 0  # the last segment read

    def unread_lines(self) -> Iterator[Line]:
        unread = list(self._unread())
        context = copy_context()  # so that the pool's threads wait out an outage if this one does
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            contents = pool.map(lambda each: context.copy().run(each[1].read_bytes), unread)
            for (last, path), content in zip(unread, contents, strict=True):
                for number, line in enumerate(_whole(content.splitlines(keepends=True)), 1):
                    yield path, number, line
                self._last = last

    def appender(self) -> S3Appender:
        """It goes on from what was read, and so fails if another driver has written since."""
        return S3Appender(self._directory, self._last)

    def _unread(self) -> Iterator[tuple[int, Location]]:
        """Each object to read, after the number of the last segment in it."""
        stored = [] if self._last else children(self._directory / "packs")
        packs = {int(name[1]): (int(name[2]), path) for path in stored if (name := _PACK.fullmatch(path.name))}
        last = self._last
        while last < max(packs, default=0):
            last, path = packs.get(last + 1) or (last + 1, self._directory / _segment_name(last + 1))
            yield last, path
        for path in self._directory.iterdir(after=_segment_name(last)):
            if _SEGMENT.fullmatch(path.name):
                yield int(path.stem), path


class S3Appender:
    def __init__(self, directory: S3Path, last: int) -> None:
        self._directory, self._last = directory, last
        self._unpacked: list[bytes] = []
        self._failure: Exception | None = None

    def drain(self, unwritten: bytearray) -> None:
        # After a failure it isn't known whether that segment arrived, so this driver writes no more.
        if self._failure:
            raise self._failure
        try:
            self._write(content := bytes(unwritten))
        except (OSError, SearchError) as error:
            self._failure = error
            raise
        unwritten.clear()
        self._last += 1
        self._unpacked.append(content)
        if len(self._unpacked) >= SEGMENTS_PER_PACK:
            self._pack()

    def close(self) -> None:
        if len(self._unpacked) > 1 and not self._failure:
            self._pack()

    def _write(self, content: bytes) -> None:
        if self._last == _LAST_SEGMENT:
            raise SearchError(f"{self._directory}: it holds {_LAST_SEGMENT:,} segments, the most that a journal can")
        try:
            (self._directory / _segment_name(self._last + 1)).write_if_unchanged(content, None)
        except FileExistsError:
            raise SearchError(f"{self._directory.parent}: another driver has taken over this search") from None

    def _pack(self) -> None:
        name = f"{self._last - len(self._unpacked) + 1:06}-{_segment_name(self._last)}"
        with suppress(OSError):  # the segments hold the same
            (self._directory / "packs" / name).write_bytes(b"".join(self._unpacked))
        self._unpacked = []
