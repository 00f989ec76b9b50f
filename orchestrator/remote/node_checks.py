"""What `doctor` checks on one node, and how to mend each failure."""

import hashlib
import os
import platform
import shutil
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from flocktune.cluster.workers import Resources
from flocktune.orchestrator.config.uris import sqlite_path
from flocktune.orchestrator.core.redaction import redact, without_blanked_user
from flocktune.orchestrator.storage.locks import lock_at
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tracking.advice import REMEDIES, error_kind, readable
from flocktune.orchestrator.tracking.location import NO_TELEMETRY, tracking_uri
from flocktune.trainer.files.node_cache import cache_root

_LIBRARIES = ("flocktune", "ray", "torch", "numpy", "pyarrow")
_PACKAGES = ("cluster", "orchestrator", "search_spaces", "trainer")
_CLIENT_SETTINGS = {
    **NO_TELEMETRY,
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "10",
}
_REMEDIES = {
    "versions": "Install the same on every node, as the images in docker/ do, and restart Ray there.",
    "gpus": "Install a CUDA build of torch and a driver that suits it, and give the container its GPUs.",
    "cache": "Set XDG_CACHE_HOME, where Ray starts, to a writable folder with room for a few copies of the table.",
    "table": "If the cache has room, see that this node reaches the driver's, from which it fetches the table.",
    "objective": "Install on this node what your code imports.",
    "storage": "Name a writable run folder. For S3, set AWS_ENDPOINT_URL and the AWS keys where Ray starts.",
    "mlflow": "Name a store that this node can use: in tracking.uri, or in MLFLOW_TRACKING_URI where Ray starts.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Needs:
    """What the driver expects of a node."""

    versions: dict[str, str]
    run_dir: str
    tracking_uri: str | None = None
    experiment: str | None = None
    start_worker: Callable[[], object] | None = None
    input_kind: str = "table"


def versions() -> dict[str, str]:
    """A local build's suffix, such as torch's +cpu, may differ between nodes."""
    code = hashlib.sha256()
    for package in _PACKAGES:
        for path in sorted(Path(import_module(f"flocktune.{package}").__path__[0]).rglob("*.py")):
            code.update(path.read_bytes())
    libraries = {name: metadata.version(name).partition("+")[0] for name in _LIBRARIES}
    return {"python": platform.python_version(), **libraries, "flocktune's code": code.hexdigest()[:8]}


def check_node(needs: Needs, resources: Resources, drives: bool) -> list[Finding]:
    findings = [
        _try("versions", lambda: _same_versions(needs.versions)),
        _try("gpus", lambda: _gpus_compute(int(resources.get("GPU", 0)))),
        _try("cache", _cache_has_room),
    ]
    of_a_driver = [
        _try("storage", lambda: _can_store(RunFolder(needs.run_dir))),
        _try("mlflow", lambda: _can_log(needs, drives)),
    ]
    if needs.start_worker:
        findings.append(_try(needs.input_kind, lambda: _worker_starts(needs)))
    return findings + [each if drives else _only_a_driver_needs(each) for each in of_a_driver]


def _try(check: str, run: Callable[[], str | Finding]) -> Finding:
    try:
        found = run()
    except Exception as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        return Finding(check, "failed", redact(cause).strip()[:500] or repr(error), _REMEDIES[check])
    return Finding(check, "ok", redact(found)) if isinstance(found, str) else found


def _only_a_driver_needs(finding: Finding) -> Finding:
    if finding.result == "ok":
        return finding
    return replace(
        finding, result="ok", detail=f"not usable here, and a worker doesn't need it ({finding.detail})", remedy=None
    )


def _same_versions(expected: dict[str, str]) -> str:
    found = versions()
    if others := [f"{name} is {found[name]}, not {value}" for name, value in expected.items() if found[name] != value]:
        raise RuntimeError(f"{'; '.join(others)}, as on the driver")
    return ", ".join(f"{name} {value}" for name, value in found.items())


def _gpus_compute(offered: int) -> str | Finding:
    import torch

    seen = torch.cuda.device_count()
    if seen < offered:
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU"
        raise RuntimeError(f"Ray offers {offered}, and torch {torch.__version__} (a {build} build) sees {seen}")
    if seen and not offered:
        return Finding("gpus", "warning", f"torch sees {seen}, and Ray offers none", "Start Ray with --num-gpus.")
    cards = []
    for index in range(offered):
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        if (ones @ ones).sum().item() != 8**3:
            raise RuntimeError(f"GPU {index} computes a wrong product")
        free, total = torch.cuda.mem_get_info(index)
        cards.append(f"{torch.cuda.get_device_name(index)}, {free >> 30} of {total >> 30} GiB free")
    return "; ".join(cards) or "none"


def _cache_has_room() -> str:
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_root(), buffering=0) as file:
        file.write(bytes(1 << 20))
    return f"{cache_root()} has {shutil.disk_usage(cache_root()).free >> 30} GiB free"


def _worker_starts(needs: Needs) -> str:
    assert needs.start_worker
    needs.start_worker()
    return "a worker loads it"


def _can_store(folder: RunFolder) -> str:
    """Takes a lock, which on S3 also tries the conditional writes."""
    place = folder.path.parent
    if isinstance(place, Path):
        place = next(each for each in (place, *place.parents) if each.exists())
    lock = lock_at(place / f".doctor-{uuid.uuid4().hex}")
    held = lock.acquire()
    try:
        if not (held and lock.is_held()):
            raise RuntimeError(f"{place} doesn't keep locks")
    finally:
        lock.release()
        lock.path.unlink()
    return f"{place} takes writes and locks"


def _can_log(needs: Needs, drives: bool) -> str | Finding:
    folder = RunFolder(needs.run_dir)
    uri = tracking_uri(needs.tracking_uri, folder)
    if (store := sqlite_path(uri)) and not drives:
        return "no server is named here"
    os.environ.update(_CLIENT_SETTINGS)
    from flocktune.orchestrator.tracking.write_access import check_write_access

    try:
        found = check_write_access(without_blanked_user(uri), folder.path, needs.experiment)
    except Exception as error:
        detail = readable(error)
        return Finding("mlflow", "failed", detail, REMEDIES.get(error_kind(detail), _REMEDIES["mlflow"]))
    if store and not isinstance(folder.path, Path):
        detail = f"no server is named, so runs go to {store}, which is lost with this node (`resume` refills a store)"
        return Finding("mlflow", "warning", detail, _REMEDIES["mlflow"])
    return found
