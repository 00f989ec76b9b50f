"""Drives one search: opens its run folder, runs it on Ray, and records how it ended."""

import math
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from flocktune.cluster.connection import connect
from flocktune.cluster.workers import PlacementError, size_workers
from flocktune.orchestrator.config.changes import allowed_changes
from flocktune.orchestrator.config.loading import build_config, load_config
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.errors import InputError, SearchError
from flocktune.orchestrator.execution.dispatcher import Dispatcher, Limits
from flocktune.orchestrator.history import Record
from flocktune.orchestrator.service.ledger import Ledger
from flocktune.orchestrator.service.plan import SearchPlan
from flocktune.orchestrator.service.preparation import Preparation, build_study, prepare
from flocktune.orchestrator.service.progress import Progress, ProgressMeter
from flocktune.orchestrator.service.threaded import ThreadedDriver
from flocktune.orchestrator.storage.run_folder import RunFolder, new_run_path
from flocktune.orchestrator.storage.summary import Summary, summarize
from flocktune.orchestrator.tracking.location import tracking_uri
from flocktune.orchestrator.tracking.process import MirrorProcess

_PACKAGES = ("flocktune", "ray", "mlflow", "torch", "numpy", "scipy", "scikit-learn", "pyarrow")
_IN_FLIGHT_SHARE = 0.2  # of the budget; more jobs in flight train faster, and each teaches the swarm less


class Driver(ThreadedDriver):
    def __init__(
        self, folder: RunFolder, source: str, configure: Callable[[Record], Config], is_new: bool = False
    ) -> None:
        """`folder` is locked, and `configure` turns the config that it holds into the one to run."""
        self._source = source
        self._state, self._records = folder.read()
        self._config = config = configure(self._state.config)
        changed = allowed_changes(self._state.config, config.stored())
        has_work = not self._state.finished or any(key.startswith(("search.", "data.")) for key in changed)
        super().__init__(folder, is_new, has_work)
        self._tracking_uri = tracking_uri(config.tracking.uri, folder)
        self._meter = ProgressMeter(self._state, config.search.budget())
        self._ledger: Ledger | None = None
        self._dispatcher: Dispatcher | None = None
        self._finished = False

    @classmethod
    def start(cls, config_path: Path, run_dir: Path | None, overrides: Mapping[str, Any]) -> Self:
        config = load_config(config_path, overrides)
        folder = RunFolder(run_dir or new_run_path(config_path.stem))
        tracking_uri(config.tracking.uri, folder)
        folder.create(config.stored())
        return cls(folder, str(config_path), lambda _: config, is_new=True)

    @classmethod
    def resume(cls, run_dir: Path, overrides: Mapping[str, Any]) -> Self:
        folder = RunFolder(run_dir)
        folder.read_header()
        folder.lock()
        try:
            return cls(folder, str(run_dir), lambda stored: build_config(stored, overrides, str(run_dir), Path.cwd()))
        except BaseException:
            folder.unlock()
            raise

    def _work(self, resources: ExitStack) -> None:
        preparation = prepare(self._config, self._source, self._state.prepared) if self._has_work else None
        if self._interrupted():
            return
        self._ledger = ledger = self._open_ledger(preparation)
        self._began = True
        self._mirror = MirrorProcess(self.folder, self._tracking_uri)
        if preparation:
            self._search(ledger, preparation, resources)

    def _progress(self) -> Progress | None:
        if self._ledger is None:
            return None
        with self._ledger.lock:
            return self._meter.read("updating MLflow" if self._settled.is_set() else None, self._dispatcher)

    def _summary(self) -> Summary:
        return summarize(self.folder, self._state, running=False)

    def _open_ledger(self, preparation: Preparation | None) -> Ledger:
        versions = {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
        try:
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
            config, preparation.record, records=self._records, on_record=ledger.append, clock=self._clock
        )
        plan = SearchPlan(ledger, study, config.objective.metric if config.objective else "score")
        try:
            nodes = resources.enter_context(connect(cluster.address, cluster.workers))
            shape = size_workers(nodes, cluster.workers, cluster.gpus_per_worker)
        except PlacementError as error:
            raise InputError(f"{self._source}: cluster: {error}") from None
        from flocktune.orchestrator.execution.tuning import run_on_tune

        in_flight = search.max_in_flight or self._default_in_flight(shape.count)
        limits = Limits(shape.count, in_flight, cluster.cohort, search.retries, search.job_timeout)
        self._dispatcher = Dispatcher(plan, limits)

        def should_stop() -> bool:
            # Settled before Tune clears up, so that MLflow catches up meanwhile.
            if (plan.done or self._interrupted()) and not self._settled.is_set():
                plan.note_leader()
                self._finished = plan.done
                self._settled.set()
            return self._settled.is_set()

        run_on_tune(self._dispatcher, preparation.runner_for(shape), shape, should_stop)

    def _clock(self) -> float:
        return self._state.seconds + time.time() - self._state.updated

    def _default_in_flight(self, workers: int) -> int | None:
        search, budget = self._config.search, self._config.search.budget()
        if search.strategy != "guided":
            return None  # the others propose the same jobs however many are in flight
        # Racing gives most evaluations a single fold.
        folds = min(budget.max_folds or math.inf, budget.max_evaluations or math.inf)
        return max(workers, int(folds * _IN_FLIGHT_SHARE) if folds < math.inf else 64 * workers)

    def _end(self) -> None:
        assert self._ledger
        ending: Record = {"kind": "ending", "state": "finished" if self._finished else "interrupted"}
        if self._error and not (self._finished or self._interrupted()):
            ending |= {"state": "failed", "message": self._explain(self._error)}
        if (dispatcher := self._dispatcher) and dispatcher.ready_seconds:
            busy = dispatcher.busy_seconds / dispatcher.ready_seconds
            ending["workers"] = {
                "count": dispatcher.limits.workers,
                "started": dispatcher.workers_started,
                "busy": busy,
            }
        with self._ledger.lock, suppress(OSError):  # on a full disk the journal just ends, as after a kill
            try:
                if self._has_work:
                    self._ledger.append(ending)
                    self._ledger.commit()
            finally:
                self._ledger.close()
