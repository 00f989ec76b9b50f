"""Finds, creates and mends one folder's runs in MLflow: a parent run, and numbered children under it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from flocktune.orchestrator.config.uris import sqlite_path
from flocktune.orchestrator.tracking.runs import (
    BEST_PREFIX,
    ERROR_TAG,
    EVALUATION_TAG,
    PARENT_TAG,
    REVISION_TAG,
    SEARCH_TAG,
    RunContents,
    StoredRun,
    milliseconds,
)
from flocktune.orchestrator.tracking.sqlite_writer import has_tested_schema, write_runs
from flocktune.orchestrator.tracking.store import find_experiment, open_client
from flocktune.trainer.files.locations import Location

_METRICS_PER_BATCH, _TEXTS_PER_BATCH = 800, 80  # within MLflow's 1,000 entities and 1 MB
_RUNS_PER_TRANSACTION = 100  # few enough that the UI, and other searches, hardly wait


class RunWriter:
    """It remembers what MLflow holds. A request that failed may still arrive, so after an error make a new writer."""

    def __init__(self, uri: str, folder: Location, id: str, experiment: str, on_progress: Callable[[], object]) -> None:
        self.client = open_client(uri, folder)
        self.sqlite_file = path if (path := sqlite_path(uri)) and has_tested_schema(path) else None
        self.experiment_id = find_experiment(self.client, uri, experiment)
        self.found_runs = False
        self._id, self._on_progress = id, on_progress
        self._runs: dict[int | None, StoredRun] = {}  # by number, and the parent under None
        self._up_to_date: set[int] = set()

    def run_id(self, child: int | None = None) -> str:
        return self._runs[child].id

    def find_runs(self, is_valid_child: Callable[[int, dict[str, str]], bool]) -> None:
        """By tag, since MLflow lets no client choose a run's id. Duplicates and invalid children are deleted."""
        # Of a run and its duplicate, the one that has a revision was written in full, so it comes first and stays.
        for run in sorted(self._tagged_runs(), key=lambda run: REVISION_TAG not in run.data.tags):
            self.found_runs, info, tags = True, run.info, run.data.tags
            number = int(tags[EVALUATION_TAG]) if EVALUATION_TAG in tags else None
            if number not in self._runs and (number is None or is_valid_child(number, tags)):
                self._runs[number] = StoredRun(info.run_id, info.status, tags, info.end_time, set(run.data.params))
            else:
                self.client.set_terminated(info.run_id, "KILLED")
                self.client.delete_run(info.run_id)

    def write_parent(self, contents: RunContents) -> None:
        contents.tags = {SEARCH_TAG: self._id} | contents.tags
        self._write(None, contents)

    def write_children(self, numbers: list[int], changed: set[int], contents_of: Callable[[int], RunContents]) -> None:
        """Those of `numbers` that have changed, or that this writer has yet to write."""

        def nested(number: int) -> RunContents:
            contents = contents_of(number)
            contents.tags = {PARENT_TAG: self.run_id(), SEARCH_TAG: self._id} | contents.tags
            return contents

        self._up_to_date -= changed
        due = [number for number in numbers if number not in self._up_to_date]
        if self.sqlite_file:
            self._write_to_file(self.sqlite_file, due, nested)
        else:
            self._write_by_client(due, nested)
        self._up_to_date.update(due)

    def _tagged_runs(self) -> Iterator[Run]:
        query, token = f"tags.`{SEARCH_TAG}` = '{self._id}'", None
        while True:
            page = self.client.search_runs([self.experiment_id], query, max_results=500, page_token=token)
            yield from page
            self._on_progress()
            if not (token := page.token):
                return

    def _write_to_file(self, path: Path, due: list[int], contents_of: Callable[[int], RunContents]) -> None:
        for start in range(0, len(due), _RUNS_PER_TRANSACTION):
            numbers = due[start : start + _RUNS_PER_TRANSACTION]
            changes = [(self._runs.get(number), contents_of(number)) for number in numbers]
            for number, stored in zip(numbers, write_runs(path, self.experiment_id, changes), strict=True):
                self._runs[number] = stored
                self._on_progress()

    def _write_by_client(self, due: list[int], contents_of: Callable[[int], RunContents]) -> None:
        refusal = None
        for number in due:
            try:
                self._write(number, contents_of(number))
            except MlflowException as error:
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    raise
                refusal = error  # of this run alone, which must not hold up the rest
        if refusal:
            raise refusal

    def _write(self, number: int | None, contents: RunContents) -> None:
        if number not in self._runs:
            started = milliseconds(contents.started)
            run = self.client.create_run(self.experiment_id, started, contents.tags, contents.name)
            self._runs[number] = StoredRun(run.info.run_id, run.info.status, dict(contents.tags))
        stored, revision = self._runs[number], contents.revision()
        if stored.tags.get(REVISION_TAG) != revision:
            self._log_missing(stored, contents, revision)
            self._on_progress()
        ended = None if contents.ended is None else milliseconds(contents.ended)
        if stored.status != contents.status or ended not in (None, stored.ended):
            if ended is None:
                self.client.update_run(stored.id, contents.status)
            else:
                self.client.set_terminated(stored.id, contents.status, ended)
            stored.status, stored.ended = contents.status, ended

    def _log_missing(self, stored: StoredRun, contents: RunContents, revision: str) -> None:
        for key in stored.tags.keys() - contents.tags.keys():
            if key == ERROR_TAG or key.startswith(BEST_PREFIX):  # a new leader may lack a conditional parameter
                self.client.delete_tag(stored.id, key)
                del stored.tags[key]
        points = [point for point in contents.metrics if point not in stored.metrics]
        metrics = [Metric(key, value, milliseconds(time), step) for key, value, time, step in points]
        # Parameters can't change, and an earlier version may have spelt a number differently.
        params = [Param(key, value) for key, value in contents.params.items() if key not in stored.params]
        tags = [RunTag(key, value) for key, value in contents.tags.items() if stored.tags.get(key) != value]
        # The revision is written last, so a run that has it has everything else.
        log_in_batches(self.client, stored.id, metrics, params, tags, [RunTag(REVISION_TAG, revision)])
        stored.tags |= contents.tags | {REVISION_TAG: revision}
        stored.metrics.update(points)
        stored.params.update(contents.params)


def log_in_batches(
    client: MlflowClient,
    run: str,
    metrics: list[Metric],
    params: list[Param],
    tags: list[RunTag],
    last: Sequence[RunTag] = (),
) -> None:
    """It uses up the lists. The `last` tags go with the last request."""
    while len(metrics) > _METRICS_PER_BATCH or max(len(params), len(tags)) > _TEXTS_PER_BATCH:
        batch = metrics[:_METRICS_PER_BATCH], params[:_TEXTS_PER_BATCH], tags[:_TEXTS_PER_BATCH]
        client.log_batch(run, *batch, synchronous=True)
        del metrics[:_METRICS_PER_BATCH], params[:_TEXTS_PER_BATCH], tags[:_TEXTS_PER_BATCH]
    client.log_batch(run, metrics, params, [*tags, *last], synchronous=True)
