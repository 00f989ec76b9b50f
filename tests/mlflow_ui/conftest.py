import shutil

import pytest

from flocktune.orchestrator.config.uris import sqlite_uri
from flocktune.orchestrator.report import page
from flocktune.orchestrator.tracking.store import open_client


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    open_client(sqlite_uri(path))
    return path


@pytest.fixture
def runs(tmp_path, empty_store):
    """A folder of run folders, spared the seconds that MLflow takes to make a store."""
    shutil.copy(empty_store, tmp_path)
    return tmp_path


@pytest.fixture
def renderings(monkeypatch):
    """Counts the reports, and spares their drawing. The browser's test has real ones."""
    pages = []
    monkeypatch.setattr(page, "render_report", lambda *_: pages.append(f"page {len(pages)}") or pages[-1])
    return pages
