"""Brings MLflow into line with the journal: one run for the search, and exactly one for each evaluation."""

from collections.abc import Callable
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from flocktune.orchestrator.core.records import Record
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.storage.tracking_status import write_tracking_status
from flocktune.orchestrator.tracking.contents import (
    ERROR_TAG,
    EVALUATION_TAG,
    POSITION_TAG,
    REVISION_TAG,
    SEARCH_TAG,
    RunContents,
    StoredRun,
    evaluation_contents,
    is_reopened,
    milliseconds,
    search_contents,
)
from flocktune.orchestrator.tracking.sqlite_writer import SqliteWriter
from flocktune.orchestrator.tracking.store import find_experiment, open_client

_METRICS_PER_BATCH, _TEXTS_PER_BATCH = 800, 80  # within MLflow's 1,000 entities and 1 MB
_RUNS_PER_TRANSACTION = 100  # few enough that the UI, and other searches, hardly wait


class SearchRun(NamedTuple):
    client: MlflowClient
    experiment: str
    id: str
    winner_id: str | None


class Mirror:
    def __init__(self, uri: str, state: SearchState, folder: RunFolder, on_run: Callable[[], object]) -> None:
        self._uri, self._state, self._folder, self._on_run = uri, state, folder, on_run
        self._client: MlflowClient
        self._sqlite: SqliteWriter | None = None
        self._experiment = ""
        self._runs: dict[int | None, StoredRun] | None = None  # by evaluation, the search's own under None
        self._changed: set[int] = set()
        self._finalists: set[int] = set()  # of every finishing step so far
        self._reopened: set[int] = set()
        self._in_doubt = False  # whether a request of ours, or of an earlier mirror's, may have landed unseen

    def notice(self, record: Record) -> None:
        if record["kind"] in ("tell", "fail", "confirm", "test") and record["evaluation"] is not None:
            self._changed.add(record["evaluation"])
        if record["kind"] == "reopen":
            self._reopened.update(record["evaluations"])
        if record["kind"] in ("reopen", "driver", "ending"):  # their status follows the search's
            self._changed |= self._reopened
        if record["kind"] == "finalists" or record["kind"] == "winner":
            self._finalists.update(record["evaluations"] if record["kind"] == "finalists" else [record["evaluation"]])
            self._changed |= self._finalists

    @property
    def search_run(self) -> SearchRun | None:
        """Once it has been written."""
        if not self._runs:
            return None
        winner = self._runs[self._state.winner].id if self._state.finished else None
        return SearchRun(self._client, self._experiment, self._runs[None].id, winner)

    def sync(self, final: bool) -> None:
        if self._state.prepared is None:
            return
        try:
            self._sync(final)
            if final and self._in_doubt and not self._sqlite:  # a write to a file can't arrive late
                self._runs = None
                self._sync(final)
        except Exception:
            self._runs, self._in_doubt = None, True
            raise

    def _sync(self, final: bool) -> None:
        runs = self._runs = self._take_stock() if self._runs is None else self._runs
        # The search's own run first: an interrupted driver may have time for nothing else.
        self._write(runs, None, search_contents(self._state, self._folder.path.name))
        parent = runs[None].id
        write_tracking_status(self._folder.tracking_status, experiment_id=self._experiment, run_id=parent)
        evaluations, ended = self._state.history.evaluations, final or self._state.ending
        # Waiting for the folds in flight saves a request for each.
        due = [
            number
            for number in sorted(self._changed)
            if ended or not evaluations[number].pending or is_reopened(self._state, evaluations[number])
        ]
        if self._sqlite:
            self._write_together(self._sqlite, runs, due)
        else:
            self._write_singly(runs, due)

    def _contents_of(self, number: int, parent: str) -> RunContents:
        evaluation = self._state.history.evaluations[number]
        return evaluation_contents(self._state, evaluation, parent, was_finalist=number in self._finalists)

    def _write_together(self, sqlite: SqliteWriter, runs: dict[int | None, StoredRun], due: list[int]) -> None:
        for start in range(0, len(due), _RUNS_PER_TRANSACTION):
            numbers = due[start : start + _RUNS_PER_TRANSACTION]
            changes = [(runs.get(number), self._contents_of(number, runs[None].id)) for number in numbers]
            for number, stored in zip(numbers, sqlite.write(self._experiment, changes), strict=True):
                runs[number] = stored
                self._changed.discard(number)
                self._on_run()

    def _write_singly(self, runs: dict[int | None, StoredRun], due: list[int]) -> None:
        refusal = None
        for number in due:
            try:
                self._write(runs, number, self._contents_of(number, runs[None].id))
                self._changed.discard(number)
            except MlflowException as error:
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    raise
                refusal = error  # of this run alone, which must not hold up the rest
        if refusal:
            raise refusal

    def _take_stock(self) -> dict[int | None, StoredRun]:
        """Find this search's runs again, since MLflow lets no client choose a run's id."""
        self._client = open_client(self._uri, self._folder.path)
        self._sqlite = SqliteWriter.if_possible(self._uri)
        self._experiment = find_experiment(self._client, self._uri, self._state.config["name"])
        ended = {number for number, _ in self._state.history.ended}
        runs: dict[int | None, StoredRun] = {}
        for run in self._stored_runs():
            self._in_doubt = True
            tag = run.data.tags.get(EVALUATION_TAG)
            number = None if tag is None else int(tag)
            stored = StoredRun(run.info.run_id, run.info.status, run.data.tags, run.info.end_time, set(run.data.params))
            if number in runs or not (number is None or (number in ended and self._is_current(number, stored))):
                self._retire(stored)
            else:
                runs[number] = stored
        self._changed |= ended
        return runs

    def _stored_runs(self) -> list[Run]:
        query, token = f"tags.`{SEARCH_TAG}` = '{self._state.id}'", None
        found: list[Run] = []
        while True:
            page = self._client.search_runs([self._experiment], query, max_results=500, page_token=token)
            found += page
            self._on_run()
            if not (token := page.token):
                # Of twins, keep the one that was written to.
                return sorted(found, key=lambda run: REVISION_TAG not in run.data.tags)

    def _is_current(self, number: int, stored: StoredRun) -> bool:
        """False where a journal was cut back, and the number has since gone to another position."""
        return stored.tags.get(POSITION_TAG) == self._contents_of(number, "").tags[POSITION_TAG]

    def _retire(self, stored: StoredRun) -> None:
        self._client.set_terminated(stored.id, "KILLED")
        self._client.delete_run(stored.id)

    def _write(self, runs: dict[int | None, StoredRun], number: int | None, contents: RunContents) -> None:
        if number not in runs:
            run = self._client.create_run(
                self._experiment, milliseconds(contents.started), contents.tags, contents.name
            )
            runs[number] = StoredRun(run.info.run_id, run.info.status, dict(contents.tags))
        stored, revision = runs[number], contents.revision()
        if stored.tags.get(REVISION_TAG) != revision:
            self._log(stored, contents, revision)
            self._on_run()
        ended = None if contents.ended is None else milliseconds(contents.ended)
        if stored.status != contents.status or ended not in (None, stored.ended):
            if ended is None:
                self._client.update_run(stored.id, contents.status)
            else:
                self._client.set_terminated(stored.id, contents.status, ended)
            stored.status, stored.ended = contents.status, ended

    def _log(self, stored: StoredRun, contents: RunContents, revision: str) -> None:
        if ERROR_TAG in stored.tags and ERROR_TAG not in contents.tags:
            self._client.delete_tag(stored.id, ERROR_TAG)
            del stored.tags[ERROR_TAG]
        points = [point for point in contents.metrics if point not in stored.metrics]
        metrics = [Metric(key, value, milliseconds(time), step) for key, value, time, step in points]
        # Parameters can't change, and an earlier version may have spelt a number differently.
        params = [Param(key, value) for key, value in contents.params.items() if key not in stored.params]
        tags = [RunTag(key, value) for key, value in contents.tags.items() if stored.tags.get(key) != value]
        while metrics or params or tags or stored.tags.get(REVISION_TAG) != revision:
            batch = metrics[:_METRICS_PER_BATCH], params[:_TEXTS_PER_BATCH], tags[:_TEXTS_PER_BATCH]
            metrics, params, tags = metrics[_METRICS_PER_BATCH:], params[_TEXTS_PER_BATCH:], tags[_TEXTS_PER_BATCH:]
            # The revision goes in last, and so vouches for everything before it.
            if not (metrics or params or tags):
                batch[2].append(RunTag(REVISION_TAG, revision))
            self._client.log_batch(stored.id, *batch, synchronous=True)
            stored.tags.update({tag.key: tag.value for tag in batch[2]})
        stored.metrics.update(points)
        stored.params.update(contents.params)
