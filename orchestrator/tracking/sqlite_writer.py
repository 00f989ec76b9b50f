"""Writes many runs to an SQLite store in one transaction, where MLflow's client takes five for each run.

It leaves the rows that the client would, and is used only on a store whose tables have the columns named here.
"""

import sqlite3
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from mlflow.utils.uri import append_to_uri_path

from flocktune.orchestrator.config.uris import sqlite_path
from flocktune.orchestrator.tracking.contents import ERROR_TAG, REVISION_TAG, RunContents, StoredRun, milliseconds
from flocktune.trainer.errors import SearchError

_METRIC_COLUMNS = "run_uuid, key, value, timestamp, step, is_nan"
_COLUMNS = {
    "runs": "run_uuid, name, experiment_id, artifact_uri, start_time, status, end_time, deleted_time, "
    "lifecycle_stage, user_id, source_type, source_name, source_version, entry_point_name",
    "params": "run_uuid, key, value",
    "tags": "run_uuid, key, value",
    "metrics": _METRIC_COLUMNS,
    "latest_metrics": _METRIC_COLUMNS,
}
_CREATE = f"""INSERT INTO runs ({_COLUMNS["runs"]})
    VALUES (?, ?, ?, ?, ?, 'RUNNING', NULL, NULL, 'active', 'unknown', 'UNKNOWN', '', '', '')"""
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


class SqliteWriter:
    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def if_possible(cls, uri: str) -> Self | None:
        if (path := sqlite_path(uri)) is None:
            return None
        writer = cls(path)
        with closing(writer._connect()) as store:
            for table, columns in _COLUMNS.items():
                if {row[1] for row in store.execute(f"PRAGMA table_info({table})")} != set(columns.split(", ")):
                    return None
        return writer

    def write(self, experiment: str, changes: Sequence[tuple[StoredRun | None, RunContents]]) -> list[StoredRun]:
        """All of these ended runs, or none. One that isn't stored yet is created."""
        with closing(self._connect()) as store, store:
            store.execute("BEGIN IMMEDIATE")
            if (row := store.execute(_ARTIFACTS, [experiment]).fetchone()) is None:
                raise SearchError(f"experiment {experiment} has been deleted")
            return [_update(store, stored or _create(store, experiment, row[0], run), run) for stored, run in changes]

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self._path.as_uri()}?mode=rw", _BUSY_SECONDS, uri=True)


def _create(store: sqlite3.Connection, experiment: str, artifacts: str, run: RunContents) -> StoredRun:
    id = uuid.uuid4().hex
    location = append_to_uri_path(artifacts, id, "artifacts")
    store.execute(_CREATE, [id, run.name, experiment, location, milliseconds(run.started)])
    store.execute(_SET_TAG, [id, "mlflow.runName", run.name])
    return StoredRun(id, "RUNNING", {})


def _update(store: sqlite3.Connection, stored: StoredRun, run: RunContents) -> StoredRun:
    assert run.ended is not None
    revision, ended = run.revision(), milliseconds(run.ended)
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
