"""Logs a search's winner as an MLflow model."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric
from mlflow.models import Model

from flocktune.orchestrator.config.changes import flatten
from flocktune.orchestrator.serving.model_folder import write_model_folder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import using_shipped
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.contents import EVALUATION_TAG, SEARCH_TAG, as_texts
from flocktune.trainer.jobs import MODEL_WEIGHTS_FILE
from flocktune.trainer.model_description import read_description

MODEL_NAME = "winner"
_WEIGHTS_TAG = "flocktune.weights"


def log_winner(client: MlflowClient, run_id: str, folder: RunFolder, state: SearchState) -> str:
    """For a finished search of the built-in trainer. Returns the model's URI.

    A model is known by its weights, so a second call finds the first one's, and completes it if that was cut off.
    """
    saved = folder.model(state.winner)
    described, weights = read_description(saved), (saved / MODEL_WEIGHTS_FILE).read_bytes()
    run = client.get_run(run_id)
    logged = _find_or_create(client, run.info.experiment_id, run_id, state, hashlib.sha256(weights).hexdigest())
    if logged.status != "READY":
        model = Model(MODEL_NAME, run_id, model_uuid=logged.model_id, model_id=logged.model_id)
        with TemporaryDirectory() as path:
            with using_shipped(folder):
                write_model_folder(Path(path), model, described, weights)
            client.log_model_artifacts(logged.model_id, path)
        look = max(0, state.test_looks - 1)
        if not (run.outputs and logged.model_id in [each.model_id for each in run.outputs.model_outputs]):
            client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, look)])
        client.log_batch(run_id, _test_metrics(state, logged.model_id, look), synchronous=True)
        client.finalize_logged_model(logged.model_id, "READY")
    return f"models:/{logged.model_id}"


def _find_or_create(client: MlflowClient, experiment: str, run_id: str, state: SearchState, digest: str) -> LoggedModel:
    assert state.winner is not None
    query = f"tags.`{_WEIGHTS_TAG}` = '{digest}' AND source_run_id = '{run_id}'"
    if found := client.search_logged_models([experiment], query):
        return max(found, key=lambda model: model.status == "READY")
    tags = as_texts({SEARCH_TAG: state.id, EVALUATION_TAG: state.winner, _WEIGHTS_TAG: digest})
    params = as_texts(flatten(state.history.evaluations[state.winner].params))
    return client.create_logged_model(experiment, MODEL_NAME, run_id, tags, params, "classifier")


def _test_metrics(state: SearchState, model_id: str, look: int) -> list[Metric]:
    """With the time and step that they have on the search's run, where MLflow therefore adds no second point."""
    assert state.ending
    time = round(state.ending["time"] * 1000)
    metrics = state.tests[state.winner]["metrics"]
    return [Metric(f"test_{name}", value, time, look, model_id=model_id) for name, value in metrics.items()]
