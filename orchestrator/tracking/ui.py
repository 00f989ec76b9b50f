"""MLflow's UI: the addresses of its pages, and what `flocktune ui` starts its server with."""

import os
import re

from sqlalchemy.exc import SQLAlchemyError

from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status
from flocktune.orchestrator.tracking.advice import readable
from flocktune.orchestrator.tracking.location import NO_TELEMETRY, tracking_uri
from flocktune.orchestrator.tracking.schema import Schema, usable_schema
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location, children

SEARCHES_VIEW = "flocktune-searches"
_FOR_TRAINING = "workflowType=machine_learning"  # else a fresh browser gets MLflow's GenAI pages
_OTHER_STORE = re.compile(r"MLFLOW_\w*STORE_URI")  # the registry's, the traces' and so on


def run_page(experiment: str, run: str, tab: str = "") -> str:
    return f"#/experiments/{experiment}/runs/{run}{tab}?{_FOR_TRAINING}"


def view_page(experiment: str, view: str, charts: bool = False) -> str:
    mode = "&compareRunsMode=CHART" if charts else ""
    return f"#/experiments/{experiment}/runs?{_FOR_TRAINING}&viewStateShareKey={view}{mode}"


def opening_links(server: str, uri: str, path: str | Location) -> list[str]:
    """Lines that lead to a run folder's run, or to each experiment that a folder of them has in the store at `uri`."""
    named, links = RunFolder(path), {}
    folders = [named] if named.tracking_status.exists() else list(map(RunFolder, children(named.path)))
    for folder in folders:
        status = read_tracking_status(folder.tracking_status)
        if not (status["run_id"] and status["experiment_id"]):
            continue
        if folder is named:
            links[run_page(status["experiment_id"], status["run_id"])] = f"Open {folder.path.name}"
        elif tracking_uri(None, folder) != uri:
            continue
        page = status["searches_page"] or f"#/experiments/{status['experiment_id']}/runs?{_FOR_TRAINING}"
        links.setdefault(page, f"Compare {folder.path.name} with other searches")
    server = without_blanked_user(redact_uris(server)).rstrip("/")
    return [f"{title}: {server}/{page}" for page, title in links.items()]


def ready_store(uri: str, runs: Location) -> None:
    """The server would migrate any database, so refuse one that must be left alone, and upgrade a default store."""
    try:
        if usable_schema(uri, runs) is Schema.OURS_TO_UPGRADE:
            os.environ.update(NO_TELEMETRY)
            from flocktune.orchestrator.tracking.store import open_client  # MLflow is slow to import

            open_client(uri, runs)
    except SQLAlchemyError as error:
        raise InputError(f"the MLflow store {redact_uris(uri)} can't be read: {readable(error)}") from None


def server_environment(uri: str) -> dict[str, str]:
    """The URI goes through the environment because other users can read a command line."""
    inherited = {name: value for name, value in os.environ.items() if not _OTHER_STORE.fullmatch(name)}
    settings = {"MLFLOW_BACKEND_STORE_URI": without_blanked_user(uri), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return inherited | NO_TELEMETRY | settings
