"""Addresses within MLflow's UI."""

from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status
from flocktune.orchestrator.tracking.location import tracking_uri
from flocktune.trainer.files.locations import Location, children

SEARCHES_VIEW = "flocktune-searches"
_FOR_TRAINING = "workflowType=machine_learning"  # else a fresh browser gets MLflow's GenAI pages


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
