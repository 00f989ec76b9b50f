"""Which MLflow store a search logs to."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.redaction import redact_uris
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tracking.status import read_tracking_status

_SQLITE = "sqlite:///"
_STORE_NAME = "mlflow.db"
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}


def tracking_uri(configured: str | None, runs_folder: Path) -> str:
    """The config's URI, else MLFLOW_TRACKING_URI, else one SQLite store for all the runs in a folder."""
    from_environment = os.environ.get("MLFLOW_TRACKING_URI")
    uri = configured or from_environment or sqlite_uri(runs_folder / _STORE_NAME)
    # A run folder keeps its URI without the credentials, so on a resume they must be given again.
    if from_environment and redact_uris(from_environment) == uri:
        uri = from_environment
    if uri.startswith("file:") or (":" not in uri and uri != "databricks"):
        field = "tracking.uri" if configured else "MLFLOW_TRACKING_URI"
        raise InputError(f"{field}: {uri} is a folder, which MLflow no longer logs to; use sqlite:///FILE or a server")
    return uri


def store_of(path: Path) -> str:
    """The store that a run folder, or a folder of run folders, has logged to."""
    folder = RunFolder(path)
    if folder.header.exists():
        configured = folder.read()[0].config["tracking"]["uri"]
        last_used = read_tracking_status(folder.tracking_status)["tracking_uri"]
        # The default store may have moved along with the folder.
        moved = last_used and (store := sqlite_path(last_used)) and not store.exists()
        uri = tracking_uri(configured or (None if moved else last_used), folder.path.parent)
    else:
        uri = tracking_uri(None, folder.path)
    if (store := sqlite_path(uri)) and not store.exists():
        raise InputError(f"{store}: no MLflow store there; name a run folder, or fill one with `flocktune resume`")
    return uri


def sqlite_uri(path: Path) -> str:
    return _SQLITE + quote(str(path))


def sqlite_path(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).absolute() if uri.startswith(_SQLITE) else None
