"""The mirror's process: follows a run folder's journal until the driver says that it is complete, or dies."""

import os
import sys
import threading
from collections.abc import Callable

from flocktune.orchestrator.storage.experiment_folder import EvaluationFolder, ExperimentFolder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import write_tracking_status
from flocktune.orchestrator.tracking.advice import readable
from flocktune.orchestrator.tracking.process import DRIVER_VARIABLE

_INTERVAL, _LONGEST_BACKOFF = 2.0, 15.0
_FINAL_ATTEMPTS = 3
_STDIN, _STDOUT, _STDERR = 0, 1, 2


def follow(path: str, header: str, closing: threading.Event, on_run: Callable[[], object]) -> None:
    # Imported after the watch on the driver has begun, as MLflow takes seconds.
    from flocktune.orchestrator.tracking.experiment_mirror import EvaluationMirror, ExperimentMirror
    from flocktune.orchestrator.tracking.projection import Projection

    uri = os.environ["MLFLOW_TRACKING_URI"]
    if header == (experiment := ExperimentFolder(path)).header.name:
        keep_in_step(ExperimentMirror(uri, experiment).sync, experiment, closing)
    elif header == (evaluation := EvaluationFolder(path)).header.name:
        closing.wait()  # for the scores; it was started early so as to load MLflow meanwhile
        keep_in_step(EvaluationMirror(uri, evaluation).sync, evaluation, closing)
    else:
        keep_in_step(Projection(uri, search := RunFolder(path), on_run).sync, search, closing)


def keep_in_step(sync: Callable[[bool], str | None], folder: RunFolder, closing: threading.Event) -> None:
    """`sync` raises where the store fails, and returns what is amiss where it needs no rest."""
    wait, final_attempts = _INTERVAL, 0
    while final_attempts < _FINAL_ATTEMPTS:
        final = closing.is_set()
        final_attempts += final
        try:
            if not folder.is_driven_by(os.environ.get(DRIVER_VARIABLE, "")):
                return  # the driver is frozen or cut off, and its successor has a mirror of its own
            amiss = sync(final)
        except Exception as error:
            _note_failure(folder, error)
            wait = min(2 * wait, _LONGEST_BACKOFF)
        else:
            wait = _INTERVAL
            if amiss:
                _note_failure(folder, amiss)
            else:
                write_tracking_status(folder.tracking_status, error=None, up_to_date=final)
                if final:
                    return
        closing.wait(wait)


def _note_failure(folder: RunFolder, error: Exception | str) -> None:
    write_tracking_status(folder.tracking_status, error=readable(error))


def _watch_driver(closing: threading.Event) -> None:
    while os.read(_STDIN, 1):
        closing.set()
    # At once: a mirror that outlived its driver would race the next driver's.
    os._exit(1)


def main(path: str, header: str) -> None:
    driver_is_closing = threading.Event()
    threading.Thread(target=_watch_driver, args=(driver_is_closing,), daemon=True).start()
    to_driver = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)  # what MLflow prints would fill that pipe, which is read only at the end
    # One byte for each run written tells a closing driver that waiting pays.
    try:
        follow(path, header, driver_is_closing, lambda: driver_is_closing.is_set() and os.write(to_driver, b"."))
    except Exception as error:
        _note_failure(RunFolder(path), error)
    os._exit(0)  # unloading MLflow would keep the driver waiting


if __name__ == "__main__":
    main(*sys.argv[1:])
