"""Which MLflow store is used, and what is kept of its URI."""

import pytest

from flocktune.orchestrator.config.uris import sqlite_path
from flocktune.orchestrator.core.redaction import redact_uris
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import write_tracking_status
from flocktune.orchestrator.tracking.location import tracking_uri


@pytest.mark.parametrize(
    ("uri", "stored"),
    [
        ("https://ann:pw@host/x", "https://***@host/x"),
        ("https://t0ken@host", "https://***@host"),
        ("postgresql://ann:a/b@c@host:5432/db", "postgresql://***@host:5432/db"),
        ("postgresql://host/db?user=ann&password=pw&ssl=1", "postgresql://host/db?user=ann&password=***&ssl=1"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dpw", "mssql+pyodbc:///?odbc_connect=***"),
        ("s3:/key:pw@bucket/x", "s3:/***@bucket/x"),
        ("postgresql://ann@host/db", None),
        ("abfss://data@account/x", None),
        ("http://host:5000/@ann", None),
    ],
)
def test_credentials_and_nothing_else_are_blanked(uri, stored):
    assert redact_uris(uri) == (stored or uri) == redact_uris(redact_uris(uri))


def test_a_resume_in_a_new_shell_keeps_its_server_and_a_moved_folder_finds_its_new_siblings(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path / "my runs/run")
    write_tracking_status(folder.tracking_status, tracking_uri="sqlite:////old/mlflow.db", default_store=True)
    assert sqlite_path(tracking_uri(None, folder)) == tmp_path / "my runs/mlflow.db"
    write_tracking_status(folder.tracking_status, tracking_uri="http://server", default_store=False)
    assert tracking_uri(None, folder) == "http://server"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    assert tracking_uri(None, folder) == f"sqlite:///{tmp_path}/other.db"
