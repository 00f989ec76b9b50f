"""The process that gives an experiment its own MLflow run, with the rows' searches nested under it."""

import os
import sys
import threading
from pathlib import Path

from flocktune.orchestrator.experiments.folder import ExperimentFolder
from flocktune.orchestrator.tracking.follower import keep_in_step, run_until_closed


def follow(folder: ExperimentFolder, closing: threading.Event) -> None:
    # Imported after the watch on the driver has begun, as it takes seconds.
    from flocktune.orchestrator.experiments.mirror import ExperimentMirror

    keep_in_step(ExperimentMirror(os.environ["MLFLOW_TRACKING_URI"], folder).sync, folder, closing)


if __name__ == "__main__":
    run_until_closed(lambda closing: follow(ExperimentFolder(Path(sys.argv[1])), closing))
