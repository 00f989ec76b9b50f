"""Brings the table and the user's code from the driver's node to nodes that don't see them, once to each."""

import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ray

from flocktune.cluster.nodes import on_node
from flocktune.orchestrator.storage.code_archive import pack, unpack
from flocktune.orchestrator.storage.shipped import CODE_COPIES_KEPT
from flocktune.trainer.files.locations import local_path, use_copies
from flocktune.trainer.files.node_cache import cached

_CHUNK_BYTES = 16 << 20  # all that a table of any size takes of Ray's object store, for each node

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivery:
    """Made on the driver and used on a worker. Nothing is read or sent until a worker asks."""

    driver_node: str
    id: str
    code: dict[Path, Path]  # the folders that the config names, and where the driver has them

    @classmethod
    def from_this_node(cls, code_folders: Sequence[Path]) -> Self:
        code = {folder: local_path(folder) for folder in code_folders}
        return cls(ray.get_runtime_context().get_node_id(), uuid.uuid4().hex, code)

    def with_code(self, make_runner: Callable[[], Any]) -> Any:
        use_copies({named: copy if copy.is_dir() else self._fetch_code(copy) for named, copy in self.code.items()})
        return make_runner()

    def fetch_table(self, path: Path, fingerprint: str) -> Path:
        def download(destination: Path) -> None:
            with destination.open("wb") as file:
                while chunk := self._on_driver_node(_read_chunk, path, file.tell()):
                    file.write(chunk)
                logger.warning("Fetched the table, %d bytes, from the driver's node", file.tell())

        return cached("delivered", fingerprint, "table.parquet", download)

    def _fetch_code(self, folder: Path) -> Path:
        def download(destination: Path) -> None:
            unpack(self._on_driver_node(pack, folder), destination)

        return cached("code", self.id, folder.name, download, CODE_COPIES_KEPT)

    def _on_driver_node(self, function: Callable[..., bytes], *arguments: object) -> bytes:
        return bytes(ray.get(on_node(self.driver_node, function).remote(*arguments)))


def _read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)
