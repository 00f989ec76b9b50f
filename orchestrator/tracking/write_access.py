"""Whether a search could write to an MLflow store. Finding out adds nothing to the store."""

import os
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy import Connection, column, false, select, table, text

from flocktune.orchestrator.config.uris import is_database, is_databricks, sqlite_path
from flocktune.orchestrator.tracking.schema import Schema, connect, usable_schema
from flocktune.orchestrator.tracking.store import artifacts_beside, look_up_experiment, open_client
from flocktune.trainer.files.locations import Location

# The tables that the mirror writes, each with one of its columns.
_ADDED_TO = {"experiments": "name", "params": "key", "metrics": "key", "datasets": "name", "inputs": "input_uuid"}
_UPDATED = {"runs": "status", "tags": "key", "latest_metrics": "key", "experiment_tags": "key", "logged_models": "name"}
_SEQUENCE = "pg_get_serial_sequence('experiments', 'experiment_id')"
_MAY_NUMBER_EXPERIMENTS = f"SELECT coalesce(has_sequence_privilege({_SEQUENCE}, 'USAGE, UPDATE'), true)"


def check_write_access(uri: str, runs: Location, experiment: str | None) -> str:
    """Returns what was found, and raises if a search in the run folder `runs` couldn't log to `experiment`."""
    if not is_database(uri):
        return _check_server(open_client(uri), uri, experiment)
    schema, path = usable_schema(uri, runs), sqlite_path(uri)
    if path:
        # SQLite writes its journal beside the file.
        for each in (path, path.parent, artifacts_beside(path)):
            _check_path(each)
    else:
        with connect(uri) as database:
            _check_database(database, schema)
    return f"{path or uri} takes writes"


def _check_path(path: Path) -> None:
    place = next(each for each in (path, *path.parents) if each.exists())
    if place != path and not place.is_dir():
        raise NotADirectoryError(f"{place} is not a folder")
    # Root could write to a file that its owner has made read-only, but shouldn't.
    if not (os.access(place, os.W_OK) and place.stat().st_mode & 0o222):
        raise PermissionError(f"{place} is read-only")


def _check_database(database: Connection, schema: Schema) -> None:
    is_postgres = database.dialect.name == "postgresql"
    if schema is Schema.EMPTY:
        if is_postgres:  # which, unlike MySQL, rolls this back
            database.execute(text("CREATE TABLE flocktune_doctor ()"))
        return
    # These match no row, and need the same rights as statements that do.
    for name, key in (_ADDED_TO | _UPDATED).items():
        rows = table(name, column(key))
        database.execute(rows.insert().from_select([key], select(rows).where(false())))
        if name in _UPDATED:
            database.execute(rows.update().values({key: rows.c[key]}).where(false()))
    if is_postgres and not database.scalar(text(_MAY_NUMBER_EXPERIMENTS)):
        raise PermissionError("permission denied for the sequence that numbers the table experiments")


def _check_server(client: MlflowClient, uri: str, name: str | None) -> str:
    """A server checks a request's rights before its contents, so each request here is one that it must refuse."""
    listed = client.search_experiments(ViewType.ALL, max_results=1)
    name, experiment = look_up_experiment(client, uri, name) if name else (None, None)
    if experiment:
        try:
            run = client.create_run(experiment.experiment_id, tags={"mlflow.runName": "other"}, run_name="doctor")
            client.delete_run(run.info.run_id)  # of a server that doesn't mind a run with two names
        except MlflowException as error:
            if error.error_code == "PERMISSION_DENIED":
                raise PermissionError(f"permission denied: this user may not add runs to experiment {name!r}") from None
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
    try:
        # A name that is taken gets as far as the server's own database, which may be read-only too.
        client.create_experiment(listed[0].name if listed and not is_databricks(uri) else " ")
    except MlflowException as error:
        # Where the experiment exists, a search needs no right to create one.
        harmless = ("RESOURCE_ALREADY_EXISTS", "INVALID_PARAMETER_VALUE", experiment and "PERMISSION_DENIED")
        if error.error_code not in harmless:
            raise
    if name:
        return f"{uri} lets this user {'add runs to' if experiment else 'create'} experiment {name!r}"
    return f"{uri} lets this user create experiments. Give a config to check the rights to one that exists"
