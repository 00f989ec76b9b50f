"""Run folders and their stores, with the mirror run in this process."""

import shutil
from pathlib import Path

from mlflow import MlflowClient

from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.summary import search_status
from flocktune.orchestrator.tracking.location import default_uri
from flocktune.orchestrator.tracking.projection import Projection
from flocktune.orchestrator.tracking.status import write_tracking_status
from tests.searches.projects import mirrored


def builtin_search(run_dir):
    """A real search of the built-in trainer, as the released version left it."""
    return RunFolder(shutil.copytree(Path(__file__).parents[1] / "fixtures/run-format-1", run_dir))


def project(folder):
    """What `resume` does on a finished search. Returns what is amiss."""
    write_tracking_status(folder.tracking_status, tracking_uri=default_uri(folder))
    return Projection(default_uri(folder), folder).sync(final=True)


def runs_of(folder):
    return MlflowClient(default_uri(folder)), *mirrored(search_status(folder.path))


def history(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))
