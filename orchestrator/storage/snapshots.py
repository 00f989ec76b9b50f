"""Snapshots of a job's folder in the run folder: its last checkpoint, or the files that it ended with.

Each attempt at a job writes to `jobs/KEY/ATTEMPT/`, so that a worker which is only cut off spoils no successor's
files. A file is stored under a new name whenever it changes, and the manifest that names them is replaced last.
"""

import errno
import json
import os
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from flocktune.orchestrator.core.records import Json, Metrics
from flocktune.orchestrator.storage.run_files import RunFiles
from flocktune.orchestrator.storage.run_folder import JOBS_FOLDER
from flocktune.trainer.files.locations import Location, children
from flocktune.trainer.files.output import write_durably
from flocktune.trainer.files.trees import duplicate_file, remove_tree

MAX_FILES = 10_000
_ORDERED_FILES, _CLOCK_TICK_SECONDS = 20, 0.011
_MANIFEST = "manifest.json"
_TIMESTAMP_NANOSECONDS = 2 * 10**9  # a file this new may change again without its timestamps showing it


class Manifest(TypedDict):
    params: Json
    step: int
    reports: list[tuple[int, Metrics]]  # so far, since the driver may not have heard of the last
    result: Metrics | None  # of a job that has ended
    seconds: NotRequired[float]  # trained so far
    files: dict[str, str]  # by relative path, the stored file
    links: dict[str, str]
    folders: list[str]
    stamps: dict[str, tuple[int, int]]  # by file or folder, the nanosecond of its last change, and its mode


class Snapshots:
    """One attempt's, on a worker. Its methods raise OSError."""

    def __init__(self, files: RunFiles, key: str, params: Json, directory: Path) -> None:
        self.attempt, self.has_saved = uuid.uuid4().hex[:12], False
        self._files, self._params, self._directory = files, params, directory
        self._job = files.root / JOBS_FOLDER / key
        self._stored: dict[tuple[int, int, int, int], str] = {}  # by a file's identity, size and timestamps

    def restore(self) -> Manifest | None:
        """Fills the folder from the furthest snapshot of an earlier attempt, if there is one."""
        if not (found := self._files.call(_furthest, self._job, self._params)):
            return None
        attempt, manifest = found
        try:
            for name, stored in manifest["files"].items():
                self._files.get(attempt / stored, self._directory / name)
        except FileNotFoundError:  # that attempt still runs, and has replaced it
            remove_tree(self._directory)
            self._directory.mkdir()
            return None
        _complete(manifest, self._directory)
        return manifest

    def save(
        self, step: int, reports: list[tuple[int, Metrics]], result: Metrics | None = None, seconds: float = 0.0
    ) -> int:
        """Returns its size. Only changed files are sent. The snapshot before it, of any attempt, is then deleted."""
        size = 0
        manifest = Manifest(
            params=self._params, step=step, reports=reports, result=result, files={}, links={}, folders=[], stamps={}
        )
        manifest["seconds"] = seconds
        attempt, settled, unchanged = self._job / self.attempt, time.time_ns() - _TIMESTAMP_NANOSECONDS, {}
        for name, path in list(self._files_to_store(manifest)):
            try:
                found = path.stat()
                version = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
                if (stored := self._stored.get(version)) is None:
                    self._files.put(path, attempt / (stored := uuid.uuid4().hex[:16]))
            except FileNotFoundError:
                if path.exists():
                    raise
                continue  # a temporary file of the job's
            manifest["files"][name], manifest["stamps"][name] = stored, _stamp(found)
            size += found.st_size
            if found.st_ctime_ns < settled:
                unchanged[version] = stored
        self._files.call(_commit, attempt, manifest, not self.has_saved)
        self._stored, self.has_saved = unchanged, True
        return size

    def discard(self) -> None:
        self._files.call(delete_snapshots, self._job)

    def _files_to_store(self, manifest: Manifest) -> Iterator[tuple[str, Path]]:
        """A link to a file in the folder counts as that file. Other links, as to a dataset, go into `manifest`."""
        root = self._directory.resolve()
        for count, path in enumerate(root.rglob("*"), 1):
            if count > MAX_FILES:
                raise OSError(errno.EFBIG, f"it holds over {MAX_FILES:,} files, which is the limit")
            name, target = path.relative_to(root).as_posix(), Path(os.path.realpath(path))
            if target != path and not target.is_relative_to(root):
                manifest["links"][name] = str(target)
            elif path.is_file():
                yield name, path
            elif target != path:
                manifest["links"][name] = os.path.relpath(target, path.parent)
            elif path.is_dir():
                manifest["folders"].append(name)
                manifest["stamps"][name] = _stamp(path.stat())


def read_manifest(attempt: Location) -> Manifest | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        manifest: Manifest = json.loads((attempt / _MANIFEST).read_bytes())
        return manifest
    return None


def unpack(attempt: Location, manifest: Manifest, destination: Location) -> None:
    """Under the files' own names, elsewhere in the run folder."""
    for name, stored in manifest["files"].items():
        duplicate_file(attempt / stored, destination / name)
    if isinstance(destination, Path):
        _complete(manifest, destination)


def delete_snapshots(job: Location) -> None:
    """Manifests first, so that a kill leaves none whose files are gone."""
    for attempt in children(job):
        (attempt / _MANIFEST).unlink(missing_ok=True)
    remove_tree(job)


def _stamp(found: os.stat_result) -> tuple[int, int]:
    return found.st_mtime_ns, stat.S_IMODE(found.st_mode) | stat.S_IRUSR | stat.S_IWUSR


def _complete(manifest: Manifest, folder: Path) -> None:
    """Adds all but the files' content."""
    for name in (".", *manifest["folders"]):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, target in manifest["links"].items():
        (folder / name).symlink_to(target)
    # Scripts find their last checkpoint by its mtime or its ctime. The second can't be set, only put in order.
    stamps = sorted(manifest["stamps"].items(), key=lambda each: each[1])
    for later, (name, (changed, mode)) in zip(range(len(stamps), 0, -1), stamps, strict=True):
        time.sleep(_CLOCK_TICK_SECONDS * (later <= _ORDERED_FILES))
        with suppress(PermissionError):  # some network file systems refuse both
            (folder / name).chmod(mode)
            os.utime(folder / name, ns=(changed, changed))


def _furthest(job: Location, params: Json) -> tuple[Location, Manifest] | None:
    # A journal that lost its end may have given this key to other parameters.
    found = [(each, kept) for each in children(job) if (kept := read_manifest(each)) and kept["params"] == params]
    return max(found, key=lambda each: (each[1]["result"] is not None, each[1]["step"]), default=None)


def _commit(attempt: Location, manifest: Manifest, is_first: bool) -> None:
    write_durably(attempt / _MANIFEST, json.dumps(manifest).encode())
    needed = {_MANIFEST, *manifest["files"].values()}
    for each in children(attempt):
        if each.name not in needed:
            each.unlink(missing_ok=True)
    for earlier in children(attempt.parent) if is_first else ():
        if earlier != attempt:
            with suppress(OSError):  # it may still be written to
                (earlier / _MANIFEST).unlink(missing_ok=True)
                remove_tree(earlier)
