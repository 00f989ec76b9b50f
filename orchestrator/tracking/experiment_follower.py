"""The process that mirrors an experiment's or an evaluation's folder to MLflow."""

import os
import threading

from flocktune.orchestrator.storage.experiment_folder import EvaluationFolder, ExperimentFolder, holds_experiment
from flocktune.orchestrator.tracking.follower import keep_in_step, run_until_closed


def follow(path: str, closing: threading.Event) -> None:
    # Imported after the watch on the driver has begun, as it takes seconds.
    from flocktune.orchestrator.tracking.experiment_mirror import EvaluationMirror, ExperimentMirror

    uri = os.environ["MLFLOW_TRACKING_URI"]
    if holds_experiment(path):
        keep_in_step(ExperimentMirror(uri, folder := ExperimentFolder(path)).sync, folder, closing)
    else:
        closing.wait()  # for the scores; it was started early so as to load MLflow meanwhile
        keep_in_step(EvaluationMirror(uri, results := EvaluationFolder(path)).sync, results, closing)


if __name__ == "__main__":
    run_until_closed(lambda path, closing, _: follow(path, closing))
