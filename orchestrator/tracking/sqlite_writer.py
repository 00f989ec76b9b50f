"""Writes many runs to an SQLite store in one transaction, where MLflow's client takes five for each run.

It leaves the rows that the client would. Through the client, MLflow falls behind a fast search: see docs/figures.md.
"""

import sqlite3
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mlflow.utils.uri import append_to_uri_path

from flocktune.orchestrator.tracking.runs import ERROR_TAG, REVISION_TAG, RunContents, StoredRun, milliseconds
from flocktune.trainer.errors import SearchError

# The alembic revisions of MLflow's schema on which the tests have compared those rows. Any other gets the client.
TESTED_REVISIONS = ("a8f7c2d654e9",)  # MLflow 3.19

_METRIC_COLUMNS = "run_uuid, key, value, timestamp, step, is_nan"
_CREATE = """INSERT INTO runs (run_uuid, name, experiment_id, artifact_uri, start_time,
    status, lifecycle_stage, user_id, source_type, source_name, source_version, entry_point_name)
    VALUES (?, ?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')"""
_END = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ? AND lifecycle_stage = 'active'"
_ADD_PARAM = "INSERT INTO params (run_uuid, key, value) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_SET_TAG = """INSERT INTO tags (run_uuid, key, value) VALUES (?, ?, ?)
    ON CONFLICT (key, run_uuid) DO UPDATE SET value = excluded.value"""
_DELETE_TAG = "DELETE FROM tags WHERE run_uuid = ? AND key = ?"
_ADD_POINT = f"INSERT INTO metrics ({_METRIC_COLUMNS}) VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT DO NOTHING"
_KEEP_LATEST = f"""INSERT INTO latest_metrics ({_METRIC_COLUMNS}) VALUES (?, ?, ?, ?, ?, 0)
    ON CONFLICT (key, run_uuid) DO UPDATE
    SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = 0
    WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)"""
_ARTIFACTS = "SELECT artifact_location FROM experiments WHERE experiment_id = ? AND lifecycle_stage = 'active'"
_BUSY_SECONDS = 20.0  # as MLflow's own


def has_tested_schema(path: Path) -> bool:
    with closing(_connect(path)) as store:
        return store.execute("SELECT version_num FROM alembic_version").fetchone()[0] in TESTED_REVISIONS


def write_runs(path: Path, experiment: str, changes: Sequence[tuple[StoredRun | None, RunContents]]) -> list[StoredRun]:
    """All of these runs or none. One that isn't stored yet is created."""
    with closing(_connect(path)) as store, store:
        store.execute("BEGIN IMMEDIATE")
        if (row := store.execute(_ARTIFACTS, [experiment]).fetchone()) is None:
            raise SearchError(f"experiment {experiment} has been deleted")
        return [_update(store, stored or _create(store, experiment, row[0], run), run) for stored, run in changes]


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=_BUSY_SECONDS, uri=True)


def _create(store: sqlite3.Connection, experiment: str, artifacts: str, run: RunContents) -> StoredRun:
    id = uuid.uuid4().hex
    location = append_to_uri_path(artifacts, id, "artifacts")
    store.execute(_CREATE, [id, run.name, experiment, location, milliseconds(run.started)])
    store.execute(_SET_TAG, [id, "mlflow.runName", run.name])
    return StoredRun(id, "RUNNING", {})


def _update(store: sqlite3.Connection, stored: StoredRun, run: RunContents) -> StoredRun:
    revision, ended = run.revision(), None if run.ended is None else milliseconds(run.ended)
    if stored.tags.get(REVISION_TAG) == revision and stored.status == run.status:
        return stored
    if not store.execute(_END, [run.status, ended, stored.id]).rowcount:
        raise SearchError(f"run {stored.id} has been deleted")
    tags = run.tags | {REVISION_TAG: revision}
    points = [(stored.id, key, float(value), milliseconds(time), step) for key, value, time, step in run.metrics]
    if ERROR_TAG in stored.tags:  # it may since have been tried again
        store.execute(_DELETE_TAG, [stored.id, ERROR_TAG])
    store.executemany(_ADD_PARAM, [(stored.id, *each) for each in run.params.items()])
    store.executemany(_SET_TAG, [(stored.id, *each) for each in tags.items()])
    store.executemany(_ADD_POINT, points)
    store.executemany(_KEEP_LATEST, points)
    return StoredRun(stored.id, run.status, tags, ended)
