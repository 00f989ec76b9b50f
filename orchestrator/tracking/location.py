"""Which MLflow store a search logs to."""

import os
from contextlib import suppress
from pathlib import Path

from flocktune.orchestrator.config.uris import anchored, is_database, sqlite_path, sqlite_uri
from flocktune.orchestrator.core.redaction import redact_uris
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location

_STORE_NAME = "mlflow.db"
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}


def tracking_uri(configured: str | None, folder: RunFolder) -> str:
    """The config's URI, else MLFLOW_TRACKING_URI, else the one last used, else a store shared with sibling runs."""
    from_environment = os.environ.get("MLFLOW_TRACKING_URI")
    status = read_tracking_status(folder.tracking_status)
    # The default store is found from the folder each time, since the folder may have moved.
    last_used = None if status["default_store"] else status["tracking_uri"]
    uri = configured or from_environment or last_used or default_uri(folder)
    # A run folder keeps its URI without the credentials, so on a resume they must be given again.
    if from_environment and redact_uris(from_environment) == uri:
        uri = from_environment
    if uri.startswith("file:") or (":" not in uri and uri != "databricks"):
        field = "tracking.uri" if configured else "MLFLOW_TRACKING_URI"
        raise InputError(
            f"{field}: {uri} is a folder, which MLflow no longer logs to. Name sqlite:///FILE, "
            "or an `mlflow server` of the version that serves that folder"
        )
    return anchored(uri, Path.cwd())


def usable_tracking_uri(configured: str | None, folder: RunFolder) -> str:
    """The same, unless it is a database that must be left alone. One that is down holds up no search."""
    if is_database(uri := tracking_uri(configured, folder)) and ((path := sqlite_path(uri)) is None or path.exists()):
        from sqlalchemy.exc import SQLAlchemyError

        from flocktune.orchestrator.tracking.schema import usable_schema

        with suppress(SQLAlchemyError):  # the mirror looks again before it opens it
            usable_schema(uri, folder.path)
    return uri


def is_default_store(uri: str, runs: Location) -> bool:
    """Of the run folder `runs`, of those in it, or of the experiment or search that it lies in."""
    places = [runs.resolve(), *runs.resolve().parents] if isinstance(runs, Path) else [runs]
    return uri in map(_store_among, places)


def default_uri(folder: RunFolder) -> str:
    return _store_among(folder.path.parent)


def _store_among(runs_folder: Location) -> str:
    """SQLite needs a disk, so runs on S3 share the store of the working directory's runs/."""
    return sqlite_uri((runs_folder if isinstance(runs_folder, Path) else Path.cwd() / "runs") / _STORE_NAME)


def store_of(path: str | Location) -> str:
    """The store that a run folder, or a folder of run folders, logs to."""
    folder = RunFolder(path)
    if folder.header.exists():
        uri = tracking_uri(folder.read()[0].config["tracking"]["uri"], folder)
    else:
        uri = tracking_uri(None, folder) if os.environ.get("MLFLOW_TRACKING_URI") else _store_among(folder.path)
    if (store := sqlite_path(uri)) and not store.exists():
        raise InputError(f"{store}: no MLflow store there; name a run folder, or fill one with `flocktune resume`")
    return uri
