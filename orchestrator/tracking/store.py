"""Opens an MLflow store and finds a search's experiment in it."""

import itertools
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from flocktune.orchestrator.tracking.location import sqlite_path, sqlite_uri

_SHOWN_AS_MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens its GenAI views


def open_client(uri: str) -> MlflowClient:
    if path := sqlite_path(uri):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Searches that start together would race in MLflow's migrations.
        with FileLock(f"{path}.lock"):
            if not path.exists():
                _create_sqlite(path)
    return MlflowClient(uri)


def find_experiment(client: MlflowClient, uri: str, name: str) -> str:
    """A deleted experiment keeps its name and refuses runs, so the next free `name (2)` takes its place."""
    for candidate in itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2))):
        experiment = client.get_experiment_by_name(candidate)
        if experiment is None:
            path = sqlite_path(uri)
            artifacts = (path.parent / "mlartifacts").as_uri() if path else None
            return client.create_experiment(candidate, artifacts, _SHOWN_AS_MODEL_TRAINING)
        if experiment.lifecycle_stage == "active":
            return str(experiment.experiment_id)
    raise AssertionError("unreachable")


def _create_sqlite(path: Path) -> None:
    """Under another name, because a kill in the middle of the migrations leaves a store that MLflow can't open."""
    partial = path.with_name(f"{path.name}.partial")
    for leftover in (partial, Path(f"{partial}-journal")):
        leftover.unlink(missing_ok=True)
    MlflowClient(sqlite_uri(partial))
    partial.replace(path)
