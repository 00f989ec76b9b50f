"""What a search's run gets besides its numbers: views, a description, the dataset, the report and the winner."""

import importlib
from collections.abc import Callable
from contextlib import suppress

from mlflow.entities import RunTag

from flocktune.orchestrator.analysis.summary import REPORT_FILE
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.storage.tracking_status import write_tracking_status
from flocktune.orchestrator.tracking.advice import readable
from flocktune.orchestrator.tracking.dataset import dataset_input
from flocktune.orchestrator.tracking.description import describe, description_tags
from flocktune.orchestrator.tracking.links import SEARCHES_VIEW, view_page
from flocktune.orchestrator.tracking.mirror import SearchRun
from flocktune.orchestrator.tracking.views import view_tags
from flocktune.trainer.files.durable import write_durably

_REPORT_TAG, _MODEL_TAG = "flocktune.report", "flocktune.model_uri"
_REPORT_MODULE, _MODEL_MODULE = "flocktune.orchestrator.report.page", "flocktune.orchestrator.tracking.logged_model"


class Attachments:
    """Each is made once for a run and an ending of its search. One that fails holds up no other."""

    def __init__(self, folder: RunFolder, state: SearchState, on_progress: Callable[[], object]) -> None:
        self._folder, self._state, self._on_progress = folder, state, on_progress
        self._done: set[tuple[str | None, ...]] = set()
        self._page: str | Exception | None = None

    def warm_up(self) -> None:
        """Imports that would else lengthen the end of the search. If they fail, they fail again then."""
        with suppress(Exception):
            importlib.import_module(_REPORT_MODULE)
            if self._state.keeps_model:
                importlib.import_module(_MODEL_MODULE)

    def write_report(self) -> None:
        """Into the run folder of a finished search, which needs no MLflow. `attach` tells of a failure."""
        if not self._state.finished or self._page is not None:
            return
        try:
            from flocktune.orchestrator.report.page import render_report

            page = render_report(self._folder, self._state)
            write_durably(self._folder.path / REPORT_FILE, page.encode())
            self._page = page
        except Exception as error:
            self._page = error

    def attach(self, run: SearchRun) -> str | None:
        """Returns what failed."""
        state = self._state
        steps = {"views": self._save_views, "description": self._describe}
        if state.dataset:
            steps["dataset"] = self._link_dataset
        if state.finished:
            steps["report"] = self._attach_report
        if state.finished and state.keeps_model:
            steps["winner"] = self._log_winner
        else:
            write_tracking_status(self._folder.tracking_status, model_uri=None)
        failures = []
        for name, step in steps.items():
            if (name, run.id, run.winner_id, self._ending) not in self._done:
                try:
                    step(run)
                except Exception as error:
                    failures.append(f"the {name} could not be added: {type(error).__name__}: {readable(error)}")
                    self.write_report()  # before the next step waits for a store that has begun to hang
                else:
                    self._done.add((name, run.id, run.winner_id, self._ending))
                    self._on_progress()
        return "; ".join(failures) or None

    @property
    def _ending(self) -> str | None:
        return None if self._state.ending is None else str(self._state.ending["time"])

    def _save_views(self, run: SearchRun) -> None:
        stored = run.client.get_experiment(run.experiment).tags
        for key, view in view_tags(self._state).items():
            if key not in stored:  # a user may have changed it
                run.client.set_experiment_tag(run.experiment, key, view)
        write_tracking_status(self._folder.tracking_status, searches_page=view_page(run.experiment, SEARCHES_VIEW))

    def _describe(self, run: SearchRun) -> None:
        paragraphs = describe(self._folder, self._state, run.experiment, run.id, run.winner_id)
        tags = description_tags(paragraphs, run.client.get_run(run.id).data.tags)
        run.client.log_batch(run.id, tags=[RunTag(key, value) for key, value in tags.items()], synchronous=True)

    def _link_dataset(self, run: SearchRun) -> None:
        dataset, data = self._state.dataset, self._state.config["data"]
        assert dataset and data
        run.client.log_inputs(run.id, [dataset_input(dataset, data["label"])])

    def _attach_report(self, run: SearchRun) -> None:
        is_current = run.client.get_run(run.id).data.tags.get(_REPORT_TAG) == self._ending
        is_attached = is_current and REPORT_FILE in [each.path for each in run.client.list_artifacts(run.id)]
        if is_attached and (self._folder.path / REPORT_FILE).exists():
            return
        self.write_report()
        if isinstance(self._page, Exception):
            raise self._page
        assert self._page
        run.client.log_text(run.id, self._page, REPORT_FILE)
        run.client.set_tag(run.id, _REPORT_TAG, self._ending, synchronous=True)

    def _log_winner(self, run: SearchRun) -> None:
        from flocktune.orchestrator.tracking.logged_model import log_winner

        uri = log_winner(run.client, run.id, self._folder, self._state)
        run.client.set_tag(run.id, _MODEL_TAG, uri, synchronous=True)
        write_tracking_status(self._folder.tracking_status, model_uri=uri)
