"""Whether a database is one that the installed MLflow can open without changing its schema.

MLflow migrates an older database as it opens it, after which its owner's MLflow can't read it. So this looks first.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DatabaseError

from flocktune.orchestrator.config.uris import default_store, sqlite_path
from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location

_FIRST_TABLES = {"experiments", "runs", "params", "tags", "metrics"}  # which every MLflow has had
_VERSION_TABLE = "alembic_version"
_ASSIGNMENT = re.compile(r"^(revision|down_revision)\b.*?= (\([^)]*|.*)", re.M)  # in a migration's script
_SECONDS = 5
_TIMEOUT_OPTIONS = {"postgresql": "connect_timeout", "mysql": "connect_timeout"}
# Only flocktune, writing to the file itself, gives a run this tag and this place for its artifacts.
_ALL_RUNS_ARE_OURS = """SELECT min(
    coalesce(artifact_uri, '') LIKE 'file:%/mlartifacts/' || run_uuid || '/artifacts'
    AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'flocktune.search')) FROM runs"""
_USE_ITS_SERVER = "run that MLflow's `mlflow server` on it and set tracking.uri to the server"
_USE_ANOTHER = "name a new store, as with --set tracking.uri=sqlite:///flocktune.db"


class Schema(Enum):
    EMPTY = auto()
    CURRENT = auto()
    OURS_TO_UPGRADE = auto()  # a default store that an earlier release made, and that nothing else has written to


def usable_schema(uri: str, runs: Location | None) -> Schema:
    """Only reads. `runs` is the run folder, or the folder of them, whose default store may be upgraded.

    Raises InputError for a database that must be left alone, and SQLAlchemyError for one that can't be reached.
    """
    if (path := sqlite_path(uri)) and not path.exists():
        return Schema.EMPTY
    if path and path.is_dir():
        raise _refusal(uri, f"it is a folder. Name a file, as in sqlite:///{path}/mlflow.db")
    try:
        with connect(uri) as database:
            return _classify(database, uri, is_default=runs is not None and _is_default_store(uri, runs))
    except DatabaseError as error:
        if getattr(error.orig, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise _refusal(uri, f"{error.orig}. Restore it, or {_USE_ANOTHER}") from None
        raise


@contextmanager
def connect(uri: str) -> Iterator[Connection]:
    """Creates no file, and commits nothing."""
    if path := sqlite_path(uri):
        # Not mode=ro, in which SQLite can't roll back what a killed writer left, and leaves -wal and -shm files behind.
        address = f"{path.as_uri()}?mode=rw"
        engine = create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(address, timeout=_SECONDS, uri=True), poolclass=NullPool
        )
    else:
        try:
            url = make_url(without_blanked_user(uri))
            option = _TIMEOUT_OPTIONS.get(url.get_backend_name())
            timeout = {option: _SECONDS} if option and option not in url.query else {}
            engine = create_engine(url, connect_args=timeout, poolclass=NullPool)
        except ModuleNotFoundError as error:
            remedy = f"Install it, or name another in the URI, as in {url.get_backend_name()}+DRIVER://"
            raise _refusal(uri, f"its driver, {error.name}, is not installed. {remedy}") from None
        except ArgumentError, ValueError:
            raise _refusal(uri, "it is not of the form DIALECT+DRIVER://USER:PASSWORD@HOST:PORT/DATABASE") from None
    with engine.connect() as database:
        yield database


def _is_default_store(uri: str, runs: Location) -> bool:
    """Of the run folder `runs`, of those in it, or of the experiment or search that it lies in."""
    places = [runs.resolve(), *runs.resolve().parents] if isinstance(runs, Path) else [runs]
    return uri in map(default_store, places)


def _classify(database: Connection, uri: str, is_default: bool) -> Schema:
    tables = set(inspect(database).get_table_names())
    revision = database.scalar(text(f"SELECT * FROM {_VERSION_TABLE}")) if _VERSION_TABLE in tables else None
    tables.discard(_VERSION_TABLE)
    # MLflow creates its first tables before the rest, and its first experiment last.
    is_half_made = tables == _FIRST_TABLES and not database.scalar(text("SELECT count(*) FROM experiments"))
    if revision is None and (not tables or is_half_made):
        return Schema.EMPTY
    if not tables >= _FIRST_TABLES:
        names = ", ".join(sorted(tables or {_VERSION_TABLE})[:3])
        raise _refusal(uri, f"it holds another program's tables, such as {names}. Leave it be, and {_USE_ANOTHER}")
    earlier, latest = _revisions()
    if revision == latest:
        return Schema.CURRENT
    ours = version("mlflow")
    if revision is not None and revision not in earlier:
        remedies = f"Upgrade MLflow here, or {_USE_ITS_SERVER}, or {_USE_ANOTHER}"
        raise _refusal(uri, f"a newer MLflow than this one, {ours}, made it (schema {revision}). {remedies}")
    if is_default and database.scalar(text(_ALL_RUNS_ARE_OURS)):
        return Schema.OURS_TO_UPGRADE
    raise _refusal(
        uri,
        f"an older MLflow made it. Opening it with MLflow {ours} would migrate it, and the older one could no longer "
        f"read it. To log there, {_USE_ITS_SERVER}. Or {_USE_ANOTHER}. Or, if all its users can move to MLflow "
        f"{ours}, back it up and run `mlflow db upgrade URI`",
    )


def _refusal(uri: str, cause: str) -> InputError:
    return InputError(f"the MLflow store {sqlite_path(uri) or redact_uris(uri)} was left as it is: {cause}")


@cache
def _revisions() -> tuple[set[str], str]:
    """The installed MLflow's earlier ones and its latest. Alembic would import MLflow to list them, in seconds."""
    package = find_spec("mlflow")
    assert package and package.origin
    named: dict[str, set[str]] = {"revision": set(), "down_revision": set()}
    for script in Path(package.origin).parent.glob("store/db_migrations/versions/*.py"):
        for name, value in _ASSIGNMENT.findall(script.read_text("utf-8")):
            named[name].update(re.findall(r"[\"'](\w+)[\"']", value))
    [latest] = named["revision"] - named["down_revision"]
    return named["down_revision"], latest
