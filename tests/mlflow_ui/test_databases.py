"""A database that isn't flocktune's to change is left as it was, and flocktune's own keeps opening."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from click.testing import CliRunner
from mlflow.store.db.utils import _get_alembic_config, _get_latest_schema_revision
from mlflow.store.tracking.dbmodels.initial_models import Base as FirstTables
from sqlalchemy import NullPool, create_engine

from benchmarks.harness import free_port
from flocktune.orchestrator.cli.main import main
from flocktune.orchestrator.config.uris import sqlite_uri
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tracking import schema
from flocktune.orchestrator.tracking.location import default_uri, usable_tracking_uri
from flocktune.orchestrator.tracking.mirror import SearchMirror
from flocktune.orchestrator.tracking.schema import Schema, _revisions, usable_schema
from flocktune.orchestrator.tracking.store import open_client
from flocktune.orchestrator.tracking.ui import server_environment
from flocktune.trainer.errors import InputError
from tests.mlflow_ui.servers import Postgres
from tests.mlflow_ui.stores import builtin_search, diagnosis, project

MLFLOW_2_22 = "0584bdc529eb"
ADD_RUN = """
INSERT INTO runs
    (run_uuid, name, user_id, experiment_id, status, lifecycle_stage, source_type, start_time, artifact_uri)
VALUES ('{id}', 'kept', 'ann', 0, 'FINISHED', 'active', 'LOCAL', 1, '{artifacts}/{id}/artifacts');
INSERT INTO tags VALUES ('{tag}', 'value', '{id}');
"""
OUR_RUN = ADD_RUN.format(id="a" * 32, tag="flocktune.search", artifacts="file:///runs/mlartifacts")
THEIR_RUN = ADD_RUN.format(id="b" * 32, tag="team", artifacts="file:///runs/mlartifacts")
OUR_RUN_THROUGH_THEIR_SERVER = ADD_RUN.format(id="c" * 32, tag="flocktune.search", artifacts="mlflow-artifacts:/0")
ADD_DEFAULT = "INSERT INTO experiments (experiment_id, name, lifecycle_stage) VALUES (0, 'Default', 'active');"


def migrate_as_mlflow_2(uri):
    FirstTables.metadata.create_all(create_engine(uri, poolclass=NullPool))
    command.upgrade(_get_alembic_config(uri), MLFLOW_2_22)


def execute(path, statements):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statements)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    migrate_as_mlflow_2(sqlite_uri(path := tmp_path_factory.mktemp("older") / "mlflow.db"))
    execute(path, ADD_DEFAULT)
    return path


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


def refusals(uri, folder, monkeypatch):
    """What each way to a store says."""
    said = []
    for attempt in (lambda: usable_tracking_uri(uri, folder), lambda: SearchMirror(uri, folder).sync(final=True)):
        with pytest.raises(InputError) as refusal:
            attempt()
        said.append(str(refusal.value))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("the server was started"))
    ui, doctor = CliRunner().invoke(main, ["ui", str(folder.path), f"--port={free_port()}"]), diagnosis(uri, folder)
    assert (ui.exit_code, doctor.result) == (2, "failed")
    return [*said, ui.stderr, doctor.detail]


@pytest.mark.parametrize(
    ("start", "statements", "cause"),
    [
        ("older", "", "an older MLflow"),
        ("older", "PRAGMA journal_mode = WAL;" + THEIR_RUN, "an older MLflow"),
        ("older", OUR_RUN + THEIR_RUN, "an older MLflow"),
        ("older", OUR_RUN_THROUGH_THEIR_SERVER, "an older MLflow"),
        ("older", "DROP TABLE alembic_version", "an older MLflow"),
        ("empty_store", OUR_RUN + "UPDATE alembic_version SET version_num = 'ffffffffffff'", "a newer MLflow"),
        (b"", "CREATE TABLE invoices (id)", "another program's tables, such as invoices"),
        (b"", "CREATE TABLE alembic_version AS SELECT 'v3' AS version_num; CREATE TABLE runs (id)", "another program"),
        (b"id,label\n" * 100, None, "file is not a database"),
    ],
    ids=range(9),
)
def test_a_file_that_is_not_ours_is_left_alone_even_where_the_default_store_would_be(
    start, statements, cause, tmp_path, request, monkeypatch, renderings
):
    path = tmp_path / "mlflow.db"
    path.write_bytes(start if isinstance(start, bytes) else request.getfixturevalue(start).read_bytes())
    if statements:
        execute(path, statements)
    before = files_in(tmp_path)
    for said in refusals(sqlite_uri(path), builtin_search(tmp_path / "run"), monkeypatch):
        assert f"{path} was left as it is" in said
        assert cause in said and "--set tracking.uri=" in said
    assert files_in(tmp_path) == before


def test_an_older_default_store_is_upgraded_only_for_the_runs_beside_it(older, tmp_path):
    (runs := tmp_path / "my runs").mkdir()
    execute(path := shutil.copy(older, runs), OUR_RUN)
    folder, before = RunFolder(runs / "first"), files_in(runs)
    uri = default_uri(folder)
    with pytest.raises(InputError, match="an older MLflow"):
        open_client(uri, tmp_path / "elsewhere/run")
    for place in (runs, folder.path, folder.path / "rows/ecmaf/0"):
        assert usable_schema(uri, place) is Schema.OURS_TO_UPGRADE
    assert (usable_tracking_uri(None, folder), diagnosis(uri, folder).result, files_in(runs)) == (uri, "ok", before)
    os.link(path, tmp_path / "link.db")
    assert open_client(uri, folder.path).get_run("a" * 32).info.run_name == "kept"
    assert usable_schema(sqlite_uri(tmp_path / "link.db"), None) is Schema.CURRENT


def test_a_store_that_the_mirror_wrote_counts_as_ours_under_a_later_mlflow(runs, monkeypatch, renderings):
    project(folder := builtin_search(runs / "first"))
    earlier, latest = _revisions()
    monkeypatch.setattr(schema, "_revisions", lambda: (earlier | {latest}, "later"))
    assert usable_schema(default_uri(folder), folder.path) is Schema.OURS_TO_UPGRADE


def test_an_empty_file_becomes_a_store(tmp_path):
    (path := tmp_path / "new.db").touch()
    assert diagnosis(uri := sqlite_uri(path), RunFolder(tmp_path / "run")).result == "ok"
    assert files_in(tmp_path) == {"new.db": b""}
    assert [each.name for each in open_client(uri).search_experiments()] == ["Default"]


def test_a_current_store_may_hold_other_tables_and_what_a_killed_writer_left(runs):
    execute(path := runs / "mlflow.db", "CREATE TABLE users (name)")
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA cache_size = 1")  # so that the file is written before the commit
        writer.execute("INSERT INTO users VALUES (zeroblob(1000000))")
        for suffix in ("", "-journal"):
            shutil.copy(f"{path}{suffix}", runs / f"killed.db{suffix}")
    assert usable_schema(sqlite_uri(runs / "killed.db"), None) is Schema.CURRENT


def test_the_latest_revision_is_the_one_that_mlflow_names():
    earlier, latest = _revisions()
    assert (MLFLOW_2_22 in earlier, latest) == (True, _get_latest_schema_revision())


@pytest.mark.parametrize(
    ("uri", "named"),
    [
        ("mlruns", "mlruns is a folder"),
        ("sqlite:///mlruns", "it is a folder"),
        ("postgresql+pg8000://ann:hunter22@127.0.0.1/runs", "its driver, pg8000, is not installed"),
        ("postgresql+psycopg2://ann:hunter22@127.0.0.1:port/runs", "is not of the form"),
    ],
)
def test_a_store_that_could_never_be_used_is_refused_at_the_start(uri, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlruns").mkdir()
    with pytest.raises(InputError, match=named) as refusal:
        usable_tracking_uri(uri, RunFolder("run"))
    assert "hunter22" not in str(refusal.value)
    ui = CliRunner().invoke(main, ["ui", f"--port={free_port()}"], env={"MLFLOW_TRACKING_URI": uri})
    assert (ui.exit_code, named in ui.stderr) == (2, True)


def test_a_database_that_is_down_holds_up_no_search_and_gets_no_server(tmp_path, monkeypatch):
    uri = f"postgresql+psycopg2://ann:hunter22@127.0.0.1:{free_port()}/runs"
    assert usable_tracking_uri(uri, RunFolder(tmp_path / "run")) == uri
    ui = CliRunner().invoke(main, ["ui", str(tmp_path), f"--port={free_port()}"], env={"MLFLOW_TRACKING_URI": uri})
    assert (ui.exit_code, "can't be read" in ui.stderr, "hunter22" in ui.output) == (2, True, False)


def test_the_ui_opens_no_other_database(monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_STORE_URI", "sqlite:///theirs.db")
    assert "sqlite:///theirs.db" not in server_environment("sqlite:///ours.db").values()


def test_doctor_fails_a_read_only_file_or_folder_and_changes_nothing(runs):
    folder, path, before = RunFolder(runs / "run"), runs / "mlflow.db", files_in(runs)
    assert (diagnosis(None, folder).result, files_in(runs)) == ("ok", before)
    (runs / "mlartifacts").mkdir()
    for place in (path, runs, runs / "mlartifacts"):
        place.chmod(0o555)
        found = diagnosis(None, folder)
        place.chmod(0o755)
        assert (found.result, found.detail) == ("failed", f"{place} is read-only")


def test_an_older_postgres_database_is_left_alone(postgres, tmp_path, monkeypatch, renderings):
    postgres.execute("postgres", "CREATE DATABASE older")
    migrate_as_mlflow_2(uri := postgres.uri("older"))
    postgres.execute("older", ADD_DEFAULT + OUR_RUN)
    before = postgres.dump("older")
    assert all("an older MLflow" in said for said in refusals(uri, builtin_search(tmp_path / "run"), monkeypatch))
    assert postgres.dump("older") == before


def test_doctor_fails_a_postgres_role_that_lacks_a_right_and_changes_nothing(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    postgres.execute("postgres", "CREATE DATABASE team")
    postgres.execute("team", "CREATE ROLE ann LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")

    def after(statements, role="ann"):
        postgres.execute("team", statements)
        before, found = postgres.dump("team"), diagnosis(postgres.uri("team", role), RunFolder("run"))
        assert postgres.dump("team") == before
        return found.result if found.result == "ok" else f"{found.detail} {found.remedy}"

    assert after("", "postgres") == "ok"
    assert "permission denied for schema public" in after("")
    # As a first attempt that was killed leaves it.
    FirstTables.metadata.create_all(create_engine(postgres.uri("team"), poolclass=NullPool))
    open_client(postgres.uri("team"))
    reader = after("GRANT SELECT ON ALL TABLES IN SCHEMA public TO ann")
    assert "permission denied for table experiments Have the store's owner" in reader
    assert "permission denied for table runs" in after("GRANT INSERT ON ALL TABLES IN SCHEMA public TO ann")
    assert "sequence" in after("GRANT UPDATE ON ALL TABLES IN SCHEMA public TO ann")
    assert after("GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO ann") == "ok"
    assert "read-only transaction" in after("ALTER ROLE ann SET default_transaction_read_only = on")
