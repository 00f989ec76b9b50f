"""The driver's handle on the process that mirrors its journal to MLflow.

In a process of its own, MLflow can hang, crash or be slow to import without the search noticing.
"""

import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from flocktune.cluster.environment import stand_in_home
from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status, write_tracking_status
from flocktune.orchestrator.tracking.location import NO_TELEMETRY, default_uri
from flocktune.trainer.files.s3_checksums import checksum_environment

DRIVER_VARIABLE = "FLOCKTUNE_DRIVER"
_PATIENCE = 45.0  # seconds that a closing search waits for MLflow
_SECONDS_EARNED_PER_RUN = 0.25  # so a healthy store is waited for however much is left, and a crawling one is not
_SETTINGS = {
    **NO_TELEMETRY,
    # The mirror retries by itself, after looking at what arrived; the client's blind retries can create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "30",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_TRUNCATE_LONG_VALUES": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "OMP_NUM_THREADS": "1",
}


def announce_mirror(folder: RunFolder, uri: str) -> None:
    """Note in the locked folder where it is now mirrored, and that MLflow is behind."""
    moved = read_tracking_status(folder.tracking_status)["tracking_uri"] != redact_uris(uri)
    ids = dict.fromkeys(("run_id", "experiment_id", "model_uri", "searches_page")) if moved else {}
    store = {"tracking_uri": redact_uris(uri), "default_store": uri == default_uri(folder)}
    write_tracking_status(folder.tracking_status, up_to_date=False, error=None, **store, **ids)


class MirrorProcess:
    def __init__(self, folder: RunFolder, uri: str) -> None:
        self._process = subprocess.Popen(
            # -P: a user's own mlflow.py or random.py in the working directory must not be imported.
            [
                sys.executable,
                "-P",
                "-m",
                "flocktune.orchestrator.tracking.follower",
                str(folder.path),
                folder.header.name,
            ],
            env={
                **os.environ,
                **_SETTINGS,
                **stand_in_home(),
                **checksum_environment(),  # for a server whose clients upload to S3 themselves
                "MLFLOW_TRACKING_URI": without_blanked_user(uri),
                DRIVER_VARIABLE: folder.driver_id,
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # its failures go into the status, without their credentials
            bufsize=0,
            start_new_session=True,  # out of Ctrl-C's reach; it ends when its standard input does
        )

    def finish(self, deadline: Callable[[], float], patient: bool) -> None:
        """Let it catch up, within bounds, and end it. If `patient`, wait for as long as it makes any progress."""
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(b"\n")
        give_up_at = time.monotonic() + _PATIENCE
        while process.poll() is None and time.monotonic() < min(give_up_at, deadline()):
            if select.select([process.stdout], [], [], 0.05)[0] and (runs := len(process.stdout.read(65536))):
                earned = give_up_at + runs * _SECONDS_EARNED_PER_RUN
                give_up_at = time.monotonic() + _PATIENCE if patient else earned
        self.close()

    def close(self) -> None:
        with self._process:
            self._process.kill()
