"""Which MLflow store a search logs to."""

import os
from contextlib import suppress
from pathlib import Path

from flocktune.orchestrator.config.uris import anchored, default_store, is_database, sqlite_path
from flocktune.orchestrator.core.redaction import redact_uris
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location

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
    """`tracking_uri`, but refuses a database that must be left alone. One that is only down holds up no search."""
    if is_database(uri := tracking_uri(configured, folder)) and ((path := sqlite_path(uri)) is None or path.exists()):
        from sqlalchemy.exc import SQLAlchemyError  # slow to import, and a new store needs no check

        from flocktune.orchestrator.tracking.schema import usable_schema

        with suppress(SQLAlchemyError):  # the mirror checks the schema again before it opens the store
            usable_schema(uri, folder.path)
    return uri


def default_uri(folder: RunFolder) -> str:
    return default_store(folder.path.parent)


def store_of(path: str | Location) -> str:
    """The store that a run folder, or a folder of run folders, logs to."""
    folder = RunFolder(path)
    if folder.header.exists():
        uri = tracking_uri(folder.read()[0].config["tracking"]["uri"], folder)
    else:
        uri = tracking_uri(None, folder) if os.environ.get("MLFLOW_TRACKING_URI") else default_store(folder.path)
    if (store := sqlite_path(uri)) and not store.exists():
        raise InputError(f"{store}: no MLflow store there; name a run folder, or fill one with `flocktune resume`")
    return uri
