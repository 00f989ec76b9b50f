"""MLflow's client in the process of a user's function."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from flocktune.orchestrator.config.uris import anchored, sqlite_path
from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user


def keep_from_store(mlflow: Any, store: str | None) -> None:
    """Where the code itself names the search's store, its calls are captured like any others."""
    capture, set_uri = os.environ["MLFLOW_TRACKING_URI"], mlflow.set_tracking_uri

    def set_tracking_uri(uri: str | Path | None) -> None:
        set_uri(capture if not uri or (store and _plain(str(uri)) == _plain(store)) else uri)

    mlflow.set_tracking_uri = mlflow.tracking.set_tracking_uri = set_tracking_uri


def end_open_runs(mlflow: Any) -> None:
    with suppress(Exception):  # the code may have named a store of its own, which is down
        while mlflow.active_run():
            mlflow.end_run()
        mlflow.flush_async_logging()


def _plain(uri: str) -> str:
    if path := sqlite_path(anchored(uri, Path.cwd())):
        return str(path.resolve())
    return without_blanked_user(redact_uris(uri)).rstrip("/").replace("://localhost", "://127.0.0.1")
