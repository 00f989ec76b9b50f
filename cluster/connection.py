"""Starts a private Ray on this machine, or joins a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from flocktune.cluster.addresses import in_ray_job, is_shared
from flocktune.cluster.errors import PlacementError
from flocktune.cluster.janitor import watched_scratch
from flocktune.cluster.nodes import live_nodes
from flocktune.cluster.workers import Resources

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray's own handler would turn SIGTERM into a stack dump.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
_DEFAULTS = {"RAY_worker_niceness": "0"}  # at Ray's 15, any other work on the machine starves the workers
_OBJECT_STORE_BYTES = 1 << 30  # only jobs, checkpoints and models pass through it; the table is memory-mapped


@contextmanager
def connect(address: str | None, workers: int | None = None) -> Iterator[list[Resources]]:
    """Yields the resources of each live node. A Ray that the caller has already started is used and left running."""
    with patch.dict(os.environ, _QUIET):
        import ray

        logging.getLogger("ray._private.worker").addFilter(_is_worth_showing)
        if ray.is_initialized():
            yield live_nodes()
            return
        with _joined(address) if is_shared(address) else _embedded(workers):
            yield live_nodes()


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Ray warns that it can't handle SIGTERM outside the main thread, where the driver does so itself."""
    return "SIGTERM handler is not set" not in record.getMessage()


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
    except (OSError, ray.exceptions.AuthenticationError) as error:
        raise PlacementError(f"can't join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(workers: int | None) -> Iterator[None]:
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node
    from ray._private.utils import get_num_cpus

    with (
        patch.dict(os.environ, {**_DEFAULTS, **os.environ, **_PRIVATE}),
        # Read from the environment when Ray was imported. Off, Ray binds to loopback.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no usage statistics, this process asks cloud metadata servers where it runs.
        patch.object(Node, "start_api_server"),
        # The autoscaler's monitor, with nothing to scale.
        patch.object(Node, "start_monitor"),
        watched_scratch() as scratch,
    ):
        try:
            ray.init(
                "local",
                num_cpus=max(int(get_num_cpus()), workers or 1),
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.WARNING,
                _temp_dir=scratch,
            )
            yield
        finally:
            ray.shutdown(wait_for_processes=True)
