"""Brings the table and the user's code from the driver's node to nodes that don't see them, once to each."""

import json
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import ray

from flocktune.cluster.placement import on_node
from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.core.redaction import redact_standard_streams
from flocktune.orchestrator.storage.code_archive import Archive, pack, source_fingerprint, unpacked
from flocktune.orchestrator.storage.log_file import filter_descriptor
from flocktune.orchestrator.tasks.base import Runner, RunnerFactory, Task, WorkerContext
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import Location, local_path
from flocktune.trainer.files.node_cache import cached, file_fingerprint
from flocktune.trainer.user_code.resolver import Resolver

_CHUNK_BYTES = 16 << 20  # all that a table of any size takes of Ray's object store, for each node
_STDOUT, _STDERR = 1, 2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivery:
    """Made on the driver and used on a worker. Nothing is read or sent until a worker asks."""

    driver_node: str
    id: str
    code: dict[Path, Path]  # the folders that the config names, and where the driver has them
    space: str  # as JSON, since its values may name files in those folders

    @classmethod
    def of(cls, task: Task) -> Self:
        code = {folder: task.resolver.path(folder) for folder in task.code_folders()}
        space = json.dumps(task.config.space, ensure_ascii=False)
        return cls(ray.get_runtime_context().get_node_id(), uuid.uuid4().hex, code, space)

    def start_runner(self, make_runner: RunnerFactory, shape: WorkerShape) -> Runner:
        """Readies this process to run the user's code, and makes its runner."""
        copies = {named: self._code_here(folder) for named, folder in self.code.items()}
        redact_standard_streams()
        if copies and not self._is_on_driver_node():
            _filter_output(next(iter(copies.values())))
        return make_runner(WorkerContext(shape, Resolver(copies), self._fetch_table))

    def _fetch_table(self, path: Path, origin: Location, fingerprint: str) -> Path:
        """The driver has it at `path`, or can get it from `origin` again."""

        def download(destination: Path) -> None:
            with destination.open("wb") as file:
                while chunk := self._on_driver_node(_read_chunk, path, origin, file.tell()):
                    file.write(chunk)
                logger.warning("Fetched the table, %d bytes, from the driver's node", file.tell())
            if file_fingerprint(destination) != fingerprint:
                raise DataError(f"{origin}: the file has changed since the search started")

        return cached("delivered", fingerprint, "table.parquet", download)

    def _code_here(self, folder: Path) -> Path:
        """A folder at the driver's path is used where it is, unless it is only a namesake."""
        if self._is_on_driver_node():
            return folder
        if (here := source_fingerprint(folder)) and here == self._on_driver_node(source_fingerprint, folder):
            return folder
        return unpacked(self.id, folder, lambda: self._fetch_code(folder))

    def _fetch_code(self, folder: Path) -> bytes:
        archive: Archive = self._on_driver_node(pack, folder, (), self.space)
        for note in archive.notes:
            logger.warning(note)
        return archive.content

    def _is_on_driver_node(self) -> bool:
        return bool(ray.get_runtime_context().get_node_id() == self.driver_node)

    def _on_driver_node(self, function: Callable[..., object], *arguments: object) -> Any:
        return ray.get(on_node(self.driver_node, function).remote(*arguments))


@cache
def _filter_output(folder: Path) -> None:
    """The driver's log doesn't know this node's credentials, which a subprocess or a C library may print."""
    for descriptor in (_STDOUT, _STDERR):
        filter_descriptor(descriptor, folder)


def _read_chunk(path: Path, origin: Location, offset: int) -> bytes:
    with (path if path.exists() else local_path(origin)).open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)
