"""Brings MLflow into line with the journal: one run for the search, and exactly one for each evaluation."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from flocktune.orchestrator.history import Record
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.contents import (
    EVALUATION_TAG,
    POSITION_TAG,
    SEARCH_TAG,
    RunContents,
    evaluation_contents,
    search_contents,
)
from flocktune.orchestrator.tracking.status import write_tracking_status
from flocktune.orchestrator.tracking.store import find_experiment, open_client

_REVISION_TAG = "flocktune.revision"
_METRICS_PER_BATCH, _TEXTS_PER_BATCH = 800, 80  # within MLflow's 1,000 entities and 1 MB


@dataclass
class _StoredRun:
    """What MLflow is known to hold."""

    id: str
    status: str
    tags: dict[str, str]
    has_params: bool = False
    metrics: set[tuple[str, float, float, int]] = field(default_factory=set)


class Mirror:
    def __init__(self, uri: str, state: SearchState, folder: RunFolder, on_run: Callable[[], object]) -> None:
        self._uri, self._state, self._folder, self._on_run = uri, state, folder, on_run
        self._client: MlflowClient
        self._experiment = ""
        self._runs: dict[int | None, _StoredRun] | None = None  # by evaluation, the search's own under None
        self._changed: set[int] = set()
        self._in_doubt = False  # whether a request of ours, or of an earlier mirror's, may have landed unseen

    def notice(self, record: Record) -> None:
        if record["kind"] in ("tell", "fail", "confirm") and record["evaluation"] is not None:
            self._changed.add(record["evaluation"])

    def sync(self, final: bool) -> None:
        if self._state.prepared is None:
            return
        try:
            self._sync(final)
            if final and self._in_doubt:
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
        refusal = None
        for number in sorted(self._changed):
            evaluation = self._state.history.evaluations[number]
            # Waiting for the folds in flight saves a request for each.
            if final or not evaluation.pending:
                try:
                    self._write(runs, number, evaluation_contents(self._state, evaluation, parent))
                    self._changed.discard(number)
                except MlflowException as error:
                    if error.error_code != "INVALID_PARAMETER_VALUE":
                        raise
                    refusal = error  # of this run alone, which must not hold up the rest
        if refusal:
            raise refusal

    def _take_stock(self) -> dict[int | None, _StoredRun]:
        """Find this search's runs again, since MLflow lets no client choose a run's id."""
        self._client = open_client(self._uri)
        self._experiment = find_experiment(self._client, self._uri, self._state.config["name"])
        ended = {number for number, _ in self._state.history.ended}
        runs: dict[int | None, _StoredRun] = {}
        for run in self._stored_runs():
            self._in_doubt = True
            tag = run.data.tags.get(EVALUATION_TAG)
            number = None if tag is None else int(tag)
            stored = _StoredRun(run.info.run_id, run.info.status, run.data.tags)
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
                return sorted(found, key=lambda run: _REVISION_TAG not in run.data.tags)

    def _is_current(self, number: int, stored: _StoredRun) -> bool:
        """False where a journal was cut back, and the number has since gone to another position."""
        contents = evaluation_contents(self._state, self._state.history.evaluations[number], "")
        return stored.tags.get(POSITION_TAG) == contents.tags[POSITION_TAG]

    def _retire(self, stored: _StoredRun) -> None:
        self._client.set_terminated(stored.id, "KILLED")
        self._client.delete_run(stored.id)

    def _write(self, runs: dict[int | None, _StoredRun], number: int | None, contents: RunContents) -> None:
        if number not in runs:
            run = self._client.create_run(
                self._experiment, _milliseconds(contents.started), contents.tags, contents.name
            )
            runs[number] = _StoredRun(run.info.run_id, run.info.status, dict(contents.tags))
        stored, revision = runs[number], contents.revision()
        if stored.tags.get(_REVISION_TAG) != revision:
            self._log(stored, contents, revision)
            self._on_run()
        if stored.status != contents.status:
            if contents.ended is None:
                self._client.update_run(stored.id, contents.status)
            else:
                self._client.set_terminated(stored.id, contents.status, _milliseconds(contents.ended))
            stored.status = contents.status

    def _log(self, stored: _StoredRun, contents: RunContents, revision: str) -> None:
        points = [point for point in contents.metrics if point not in stored.metrics]
        metrics = [Metric(key, value, _milliseconds(time), step) for key, value, time, step in points]
        params = [] if stored.has_params else [Param(key, value) for key, value in contents.params.items()]
        tags = [RunTag(key, value) for key, value in contents.tags.items() if stored.tags.get(key) != value]
        while metrics or params or tags or stored.tags.get(_REVISION_TAG) != revision:
            batch = metrics[:_METRICS_PER_BATCH], params[:_TEXTS_PER_BATCH], tags[:_TEXTS_PER_BATCH]
            metrics, params, tags = metrics[_METRICS_PER_BATCH:], params[_TEXTS_PER_BATCH:], tags[_TEXTS_PER_BATCH:]
            # The revision goes in last, and so vouches for everything before it.
            if not (metrics or params or tags):
                batch[2].append(RunTag(_REVISION_TAG, revision))
            self._client.log_batch(stored.id, *batch, synchronous=True)
            stored.tags.update({tag.key: tag.value for tag in batch[2]})
        stored.metrics.update(points)
        stored.has_params = True


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
