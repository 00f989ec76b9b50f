"""Drives one search: opens its run folder, runs it on Ray, and records how it ended."""

import math
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from flocktune.cluster.addresses import is_shared
from flocktune.cluster.connection import connect
from flocktune.cluster.placement import Placement
from flocktune.orchestrator.analysis.summary import Summary, summarize
from flocktune.orchestrator.config.changes import WORK_KEYS, allowed_changes
from flocktune.orchestrator.config.loading import build_config, load_config
from flocktune.orchestrator.config.schema import Config, SearchSettings
from flocktune.orchestrator.config.setting_names import models_in
from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.core.redaction import redact_uris
from flocktune.orchestrator.execution.dispatcher import Dispatcher, Limits
from flocktune.orchestrator.service.ledger import Ledger
from flocktune.orchestrator.service.plan import SearchPlan
from flocktune.orchestrator.service.preparation import Preparation, build_study, prepare
from flocktune.orchestrator.service.progress import Progress, ProgressMeter
from flocktune.orchestrator.service.threaded import ThreadedDriver
from flocktune.orchestrator.storage.run_folder import RunFolder, new_run_path
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.storage.tracking_status import read_tracking_status
from flocktune.orchestrator.tracking.location import usable_tracking_uri
from flocktune.orchestrator.tracking.process import MirrorProcess, announce_mirror
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.errors import PlacementError, SearchError
from flocktune.trainer.files.locations import local_path
from flocktune.trainer.settings import is_own_model

_PACKAGES = ("flocktune", "ray", "mlflow", "torch", "numpy", "scipy", "scikit-learn", "pyarrow")
_LOCK_SECONDS = 0.5  # a commit holds the ledger throughout an outage of S3, and signals must still be heeded
_IN_FLIGHT_SHARE = 0.2  # of the budget; more jobs in flight train faster, and each teaches the swarm less


class Driver(ThreadedDriver):
    def __init__(
        self,
        folder: RunFolder,
        source: str,
        configure: Callable[[Record], Config],
        is_new: bool = False,
        like: DatasetDescription | None = None,
    ) -> None:
        """`folder` is locked, and `configure` turns the config that it holds into the one to run.

        `like` is for a row of an experiment, as in `prepare`.
        """
        self._like = like
        self._state, self._records = folder.read()
        self._config = config = configure(self._state.config)
        changed = allowed_changes(self._state.config, config.stored())
        has_work = not self._state.finished or any(key.startswith(WORK_KEYS) for key in changed)
        super().__init__(folder, source, is_new, has_work)
        self._tracking_uri = usable_tracking_uri(config.tracking.uri, folder)
        self._meter = ProgressMeter(self._state, config.search.budget())
        self._ledger: Ledger | None = None
        self._dispatcher: Dispatcher | None = None
        self._workers = 0
        self._finished = False

    @classmethod
    def start(
        cls, config_path: Path, run_dir: str | Path | None, overrides: Mapping[str, Any], may_resume: bool = False
    ) -> Self:
        config = load_config(config_path, overrides)
        folder = RunFolder(run_dir or new_run_path(config_path.stem))
        usable_tracking_uri(config.tracking.uri, folder)
        with folder.taken(config.stored(), may_resume) as is_new:
            return cls(folder, str(config_path), lambda _: config, is_new)

    @classmethod
    def resume(cls, run_dir: str | Path, overrides: Mapping[str, Any]) -> Self:
        with (folder := RunFolder(run_dir)).taken():
            return cls(folder, str(run_dir), lambda stored: build_config(stored, overrides, str(run_dir), Path.cwd()))

    def _work(self, resources: ExitStack) -> None:
        earlier = self._state.prepared
        self._has_work = self._has_work or may_have_been_mended(
            self.folder, self._state, self._config, self._tracking_uri
        )
        # A table that comes with a submission is held to the search's, even if nothing is left to train.
        checks = self._has_work or self.submitted
        preparation = prepare(self._config, self._source, earlier, self._like) if checks else None
        if self._interrupted():
            return
        self._ledger = ledger = self._open_ledger(preparation)
        self._begin()
        announce_mirror(self.folder, self._tracking_uri)
        self._mirror = MirrorProcess(self.folder, self._tracking_uri)
        if preparation and self._has_work:
            self._search(ledger, preparation, resources)

    def _progress(self) -> Progress | None:
        if self._ledger is None or not self._ledger.lock.acquire(timeout=_LOCK_SECONDS):
            return None
        try:
            stage = "updating MLflow" if self._settled.is_set() else None
            return self._meter.read(stage, self._dispatcher, self._workers)
        finally:
            self._ledger.lock.release()

    def _summary(self) -> Summary:
        return summarize(self.folder, self._state, running=False)

    def _open_ledger(self, preparation: Preparation | None) -> Ledger:
        versions = {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
        try:
            if self._has_work:
                self.folder.upgrade_format()
            ledger = Ledger(self.folder, self._state)
            config = self._config.stored()
            ledger.append({"kind": "driver", "config": config, "versions": versions, "works": self._has_work})
            if preparation and self._state.prepared is None:
                ledger.append(preparation.record)
            ledger.commit()
        except OSError as error:
            raise SearchError(self._explain(error)) from None
        return ledger

    def _search(self, ledger: Ledger, preparation: Preparation, resources: ExitStack) -> None:
        config, cluster, search = self._config, self._config.cluster, self._config.search
        study = build_study(
            config,
            preparation.record,
            retries=search.retries,
            records=self._records,
            on_record=ledger.append,
            clock=self._clock,
        )
        plan = SearchPlan(ledger, study, config.objective.metric if config.objective else "score")
        resources.enter_context(connect(cluster.address, cluster.workers))
        placement = Placement(cluster.request(), is_shared(cluster.address), self._interrupted)
        from flocktune.orchestrator.execution.delivery import Delivery
        from flocktune.orchestrator.execution.tuning import run_on_tune

        def limits(wanted: int) -> Limits:
            self._workers = placement.workers
            in_flight = search.max_in_flight or default_in_flight(search, placement.workers)
            return Limits(wanted, in_flight, cluster.cohort, search.retries, search.job_timeout)

        self._dispatcher = dispatcher = Dispatcher(plan, limits(placement.workers))

        def should_stop() -> bool:
            # Settled before Tune clears up, so that MLflow catches up meanwhile.
            if (plan.done or self._interrupted()) and not self._settled.is_set():
                plan.note_leader()
                self._finished = plan.done
                self._settled.set()
            return self._settled.is_set()

        def follow_nodes() -> None:
            try:
                dispatcher.limits = limits(placement.wanted(dispatcher.ready_workers, dispatcher.all_are_full))
            except PlacementError as error:
                raise SearchError(str(error)) from None

        delivery = Delivery.from_this_node(config.code_folders(), config.space)
        make_runner = partial(delivery.with_code, preparation.runner_for(placement.shape, delivery))
        try:
            run_on_tune(dispatcher, make_runner, placement.shape, should_stop, follow_nodes)
        except SearchError:
            plan.note_leader()
            raise

    def _clock(self) -> float:
        return self._state.seconds + time.time() - self._state.updated

    def _end(self) -> None:
        assert self._ledger
        ending: Record = {"kind": "ending", "state": "finished" if self._finished else "interrupted"}
        if self._error and not (self._finished or self._interrupted()):
            ending |= {"state": "failed", "message": self._explain(self._error)}
        if (dispatcher := self._dispatcher) and dispatcher.ready_seconds:
            busy = dispatcher.busy_seconds / dispatcher.ready_seconds
            ending["workers"] = {
                "count": self._workers,
                "started": dispatcher.workers_started,
                "busy": busy,
            }
        self._ledger.close(ending if self._has_work else None)


def may_have_been_mended(folder: RunFolder, state: SearchState, config: Config, tracking_uri: str) -> bool:
    """Whether a finished search should try the failures of a user's own code again."""
    models = [config.model.name, *models_in(config.space)] if config.model else []
    if not (state.history.failed and (config.objective or any(map(is_own_model, models)))):
        return False
    files = [local_path(each) for each in config.code_files()]
    if not all(each.exists() for each in (*files, *map(local_path, config.code_folders()))):
        return False
    # A resume that has MLflow to fill may be meant for that alone.
    return is_mirrored(folder, tracking_uri) or any(each.stat().st_mtime > state.updated for each in files)


def is_mirrored(folder: RunFolder, tracking_uri: str) -> bool:
    status = read_tracking_status(folder.tracking_status)
    return bool(status["up_to_date"] and status["tracking_uri"] == redact_uris(tracking_uri))


def default_in_flight(search: SearchSettings, workers: int) -> int | None:
    if search.strategy != "guided":
        return None  # the others propose the same jobs however many are in flight
    # Racing gives most evaluations a single fold.
    budget = search.budget()
    folds = min(budget.max_folds or math.inf, budget.max_evaluations or math.inf)
    return max(workers, int(folds * _IN_FLIGHT_SHARE) if folds < math.inf else 64 * workers)
