"""The forms in which a config names an MLflow store or a run folder."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

from flocktune.trainer.files.locations import Location

ON_CLUSTER = "cluster:"  # cluster:NAME is a run folder wherever the cluster keeps them, which a client needn't know
_SQLITE = "sqlite:///"


def is_database(uri: str) -> bool:
    return re.match(r"(sqlite|postgresql|mysql|mssql)[+:]", uri, re.I) is not None


def is_databricks(uri: str) -> bool:
    return uri.partition(":")[0] == "databricks"


def anchored(uri: str, folder: Path) -> str:
    """The same URI, with a relative SQLite path made to start at `folder`."""
    relative = uri.startswith(_SQLITE) and not uri.startswith(f"{_SQLITE}/")
    return f"{sqlite_uri(folder)}/{uri.removeprefix(_SQLITE)}" if relative else uri


def default_store(runs: Location) -> str:
    """Of the run folders in `runs`. SQLite needs a disk, so those on S3 share that of the working directory's runs/."""
    return sqlite_uri((runs if isinstance(runs, Path) else Path.cwd() / "runs") / "mlflow.db")


def sqlite_uri(path: Path) -> str:
    return _SQLITE + quote(str(path))


def sqlite_path(uri: str) -> Path | None:
    found = re.match(r"sqlite(?:\+pysqlite)?:///([^?]*)", uri)
    return Path(unquote(found[1])).absolute() if found else None
