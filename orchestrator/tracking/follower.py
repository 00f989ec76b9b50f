"""The process that runs a folder's mirror until its driver closes or dies, and the driver's handle on it.

In a process of its own, MLflow can hang, crash or be slow to import without the search noticing.
"""

import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from flocktune.cluster.environment import stand_in_home
from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user
from flocktune.orchestrator.storage.experiment_folder import EvaluationFolder, ExperimentFolder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import UNKNOWN_STATUS, read_tracking_status, write_tracking_status
from flocktune.orchestrator.tracking.advice import readable
from flocktune.orchestrator.tracking.location import NO_TELEMETRY, default_uri
from flocktune.trainer.files.s3_client import checksum_environment

if TYPE_CHECKING:
    from flocktune.orchestrator.tracking.mirror import Mirror

_INTERVAL, _LONGEST_BACKOFF = 2.0, 15.0
_FINAL_ATTEMPTS = 3
_STDIN, _STDOUT, _STDERR = 0, 1, 2
_DRIVER_VARIABLE = "FLOCKTUNE_DRIVER"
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
    status = read_tracking_status(folder.tracking_status)
    if status["tracking_uri"] != redact_uris(uri):  # the ids of another store mean nothing in this one
        status = UNKNOWN_STATUS | {"tracking_uri": redact_uris(uri)}
    status |= {"default_store": uri == default_uri(folder), "up_to_date": False, "error": None}
    write_tracking_status(folder.tracking_status, **status)


class MirrorProcess:
    def __init__(self, folder: RunFolder, uri: str) -> None:
        self._process = subprocess.Popen(
            # -P: a user's own mlflow.py or random.py in the working directory must not be imported.
            [sys.executable, "-P", "-m", __name__, str(folder.path), folder.header.name],
            env={
                **os.environ,
                **_SETTINGS,
                **stand_in_home(),
                **checksum_environment(),  # for a server whose clients upload to S3 themselves
                "MLFLOW_TRACKING_URI": without_blanked_user(uri),
                _DRIVER_VARIABLE: folder.driver_id,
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


def follow(mirror: Mirror, closing: threading.Event) -> None:
    """Syncs until a final sync succeeds, and notes each outcome in the folder. A store that fails is given a rest."""
    folder, wait, final_attempts = mirror.folder, _INTERVAL, 0
    while final_attempts < _FINAL_ATTEMPTS:
        final = closing.is_set()
        final_attempts += final
        try:
            if not folder.is_driven_by(os.environ.get(_DRIVER_VARIABLE, "")):
                return  # the driver is frozen or cut off, and its successor has a mirror of its own
            missing = mirror.sync(final)
        except Exception as error:
            _note_failure(folder, error)
            wait = min(2 * wait, _LONGEST_BACKOFF)
        else:
            wait = _INTERVAL
            if missing:
                _note_failure(folder, missing)
            else:
                write_tracking_status(folder.tracking_status, error=None, up_to_date=final)
                if final:
                    return
        closing.wait(wait)


def _note_failure(folder: RunFolder, error: Exception | str) -> None:
    write_tracking_status(folder.tracking_status, error=readable(error))


def _mirror_of(path: str, header: str, closing: threading.Event, on_progress: Callable[[], object]) -> Mirror:
    # MLflow takes seconds to import, during which the driver may die, so `_watch_driver` starts first.
    from flocktune.orchestrator.tracking.mirror import EvaluationMirror, ExperimentMirror, SearchMirror

    uri = os.environ["MLFLOW_TRACKING_URI"]
    if header == (experiment := ExperimentFolder(path)).header.name:
        return ExperimentMirror(uri, experiment)
    if header == (evaluation := EvaluationFolder(path)).header.name:
        closing.wait()  # for the scores; it was started early so as to load MLflow meanwhile
        return EvaluationMirror(uri, evaluation)
    return SearchMirror(uri, RunFolder(path), on_progress)


def _watch_driver(closing: threading.Event) -> None:
    """The driver writes a byte when it is closing. The pipe ends when it has gone."""
    while os.read(_STDIN, 1):
        closing.set()
    # At once: a mirror that outlived its driver would race the next driver's.
    os._exit(1)


def main(path: str, header: str) -> None:
    """`header` is the name of the folder's header file, which tells its kind."""
    closing = threading.Event()
    threading.Thread(target=_watch_driver, args=(closing,), daemon=True).start()
    to_driver = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)  # what MLflow prints would fill that pipe, which is read only at the end
    try:
        # One byte for each run written tells a closing driver that it is worth waiting.
        follow(_mirror_of(path, header, closing, lambda: closing.is_set() and os.write(to_driver, b".")), closing)
    except Exception as error:
        _note_failure(RunFolder(path), error)
    os._exit(0)  # unloading MLflow would keep the driver waiting


if __name__ == "__main__":
    main(*sys.argv[1:])
