"""Opens an MLflow store and finds a search's experiment in it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.db import upgrade
from mlflow.entities import Experiment

from flocktune.orchestrator.config.uris import is_database, is_databricks, sqlite_path, sqlite_uri
from flocktune.orchestrator.tracking.schema import Schema, usable_schema
from flocktune.trainer.files.locations import Location

_SHOWN_AS_MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens its GenAI views
_DATABRICKS_SECONDS = 30  # its SDK would retry for five minutes


def open_client(uri: str, runs: Location | None = None) -> MlflowClient:
    """Use this for every client. It upgrades no database but the default store of the run folder `runs`."""
    if is_database(uri) and usable_schema(uri, runs) is not Schema.CURRENT and (path := sqlite_path(uri)):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Searches that start together would race in MLflow's migrations.
        with FileLock(f"{path}.lock"):
            if usable_schema(uri, runs) is not Schema.CURRENT:
                _migrate_sqlite(path)
    return MlflowClient(uri)


def find_experiment(client: MlflowClient, uri: str, name: str) -> str:
    """Its id. It is created if need be."""
    name, experiment = look_up_experiment(client, uri, name)
    if experiment:
        return str(experiment.experiment_id)
    path = sqlite_path(uri)
    return client.create_experiment(name, artifacts_beside(path).as_uri() if path else None, _SHOWN_AS_MODEL_TRAINING)


def look_up_experiment(client: MlflowClient, uri: str, name: str) -> tuple[str, Experiment | None]:
    """The name that it has in this store, and the experiment if it exists.

    A deleted experiment keeps its name and refuses runs, so the next free `name (2)` takes its place.
    """
    if is_databricks(uri) and not name.startswith("/"):
        # There an experiment is a file of the workspace, in a folder that must exist.
        name = f"/Users/{_databricks_user(uri)}/{name.replace('/', '-')}"
    candidate, number = name, 1
    while (experiment := client.get_experiment_by_name(candidate)) and experiment.lifecycle_stage != "active":
        number += 1
        candidate = f"{name} ({number})"
    return candidate, experiment


def artifacts_beside(store: Path) -> Path:
    return store.parent / "mlartifacts"


def _databricks_user(uri: str) -> str | None:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.config import Config

    profile = {"profile": name} if (name := urlsplit(uri).netloc) else {}
    config = Config(retry_timeout_seconds=_DATABRICKS_SECONDS, **profile)  # type: ignore[arg-type]
    return WorkspaceClient(config=config).current_user.me().user_name


def _migrate_sqlite(path: Path) -> None:
    """On a copy, because a kill in the middle of the migrations leaves a store that MLflow can't open."""
    partial = path.with_name(f"{path.name}.partial")
    for leftover in (partial, *(Path(f"{partial}-{suffix}") for suffix in ("journal", "wal", "shm"))):
        leftover.unlink(missing_ok=True)
    if path.exists():
        _copy_sqlite(path, partial)
    upgrade([sqlite_uri(partial)], standalone_mode=False)
    MlflowClient(sqlite_uri(partial))  # adds the default experiment, for which two clients would also race
    _copy_sqlite(partial, path)
    partial.unlink()


def _copy_sqlite(source: Path, target: Path) -> None:
    """In one transaction. The target keeps its owner, its permissions and its links."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)
