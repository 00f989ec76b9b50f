"""Run folders and their stores, with the mirror run in this process."""

import os
import shutil
import threading
from pathlib import Path
from unittest.mock import patch

from mlflow import MlflowClient

from flocktune.orchestrator.analysis.summary import search_status
from flocktune.orchestrator.remote.node_checks import Needs, _can_log, _try
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import write_tracking_status
from flocktune.orchestrator.tracking.follower import follow
from flocktune.orchestrator.tracking.location import default_uri
from flocktune.orchestrator.tracking.mirror import SearchMirror
from tests.searches.projects import mirrored


def builtin_search(run_dir):
    """A real search of the built-in trainer, as the released version left it."""
    return RunFolder(shutil.copytree(Path(__file__).parents[1] / "fixtures/run-format-1", run_dir))


def project(folder):
    """What `resume` does on a finished search. Returns why an attachment is missing."""
    write_tracking_status(folder.tracking_status, tracking_uri=default_uri(folder))
    return SearchMirror(default_uri(folder), folder).sync(final=True)


def close(folder, uri):
    (closing := threading.Event()).set()
    follow(SearchMirror(uri, folder), closing)
    return search_status(folder.path)["mlflow"]


def diagnosis(uri, folder, experiment=None):
    """What `doctor` says of MLflow."""
    with patch.dict(os.environ):
        return _try("mlflow", lambda: _can_log(Needs({}, str(folder.path), uri, experiment), drives=True))


def runs_of(folder):
    return MlflowClient(default_uri(folder)), *mirrored(search_status(folder.path))


def history(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))
