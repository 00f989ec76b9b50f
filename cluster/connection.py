"""Starts a private Ray on this machine, or joins a cluster."""

import gc
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flocktune.cluster.environment import environment, is_shared, stand_in_home
from flocktune.cluster.janitor import watched_scratch
from flocktune.cluster.placement import live_nodes
from flocktune.cluster.ray_internals import forget_token, hide_sigterm_warning, in_ray_job, private_head, usable_cpus
from flocktune.cluster.workers import Resources
from flocktune.trainer.errors import PlacementError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray's own handler would turn SIGTERM into a stack dump.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
_DEFAULTS = {
    "RAY_worker_niceness": "0",  # at Ray's 15, any other work on the machine starves the workers
    "RAY_prestart_worker_first_driver": "0",  # Tune's actors can't use those processes
    "RAY_gcs_server_port_wait_time_s": "60",  # a busy machine can take longer than Ray's 30
}
_START_ATTEMPTS = 3  # Ray's other limits on its start are fixed
_OBJECT_STORE_BYTES = 1 << 30  # only jobs, checkpoints and models pass through it; the table is memory-mapped

logger = logging.getLogger(__name__)


@contextmanager
def connect(address: str | None, cpus: int | None = None) -> Iterator[list[Resources]]:
    """Yields the resources of each live node. A Ray that the caller has already started is used and left running.

    A private Ray offers at least `cpus`, even on a machine with fewer.
    """
    # Ray would drop the lines of different workers that differ only in their numbers, as every epoch's do.
    whole_logs = {"RAY_DEDUP_LOGS": os.environ.get("RAY_DEDUP_LOGS", "0")}
    with environment(whole_logs | _QUIET | stand_in_home()):
        import ray

        hide_sigterm_warning()
        if ray.is_initialized():
            yield live_nodes()
            return
        with _joined(address) if is_shared(address) else _embedded(cpus):
            yield live_nodes()


@contextmanager
def _joined(address: str | None) -> Iterator[None]:
    import ray

    address = "auto" if address is None or in_ray_job() else address
    try:
        if address != "auto":
            # Ray would go on trying a wrong address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.WARNING)
    except Exception as error:  # Ray's timeouts are of many types, a bare Exception among them
        ray.shutdown()
        raise PlacementError(f"can't join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        _shut_down()


@contextmanager
def _embedded(cpus: int | None) -> Iterator[None]:
    with ExitStack() as running:
        for attempt in range(1, _START_ATTEMPTS + 1):
            try:
                running.enter_context(_private_ray(cpus))
                break
            except Exception as error:  # as in `_joined`
                cause = " ".join(str(error).split())[:500].removesuffix(".") or repr(error)
                logger.warning("Ray didn't start (attempt %d of %d): %s", attempt, _START_ATTEMPTS, cause)
        else:
            raise PlacementError(
                f"Ray didn't start on this machine in {_START_ATTEMPTS} attempts: {cause}. The machine may be too "
                "busy, or short of memory or of room in RAY_TMPDIR (by default /tmp). No result is lost: resume, or "
                "run the command again"
            )
        yield


@contextmanager
def _private_ray(cpus: int | None) -> Iterator[None]:
    import ray

    with (
        environment({**_DEFAULTS, **os.environ, **_PRIVATE}),
        private_head(),
        watched_scratch() as scratch,
        _own_token(Path(scratch)),
    ):
        try:
            ray.init(
                "local",
                num_cpus=max(usable_cpus(), cpus or 1),
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.WARNING,
                _temp_dir=scratch,
                # Nothing reads them, and their exporter's thread can outlive Ray and abort this process as it exits.
                _system_config={"enable_metrics_collection": False, "enable_open_telemetry": False},
            )
            yield
        finally:
            _shut_down()


def _shut_down() -> None:
    """Ray ends the process if another thread frees an object reference meanwhile, and Tune leaves some in cycles."""
    import ray

    with ExitStack() as restore:
        if gc.isenabled():
            gc.disable()
            restore.callback(gc.enable)
        ray.shutdown(wait_for_processes=True)


@contextmanager
def _own_token(scratch: Path) -> Iterator[None]:
    """Unless the environment names one. Ray would write its own into the home folder, which may be read-only."""
    (path := scratch / "token").touch(mode=0o600)
    path.write_text(secrets.token_hex(32))
    with environment({"RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH") or str(path)}):
        forget_token()
        try:
            yield
        finally:
            forget_token()
