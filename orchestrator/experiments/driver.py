"""Drives one experiment: checks every row, then runs their searches in turn on one Ray."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from flocktune.cluster.connection import connect
from flocktune.cluster.workers import PlacementError
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.errors import InputError, SearchError
from flocktune.orchestrator.experiments.checks import check_rows
from flocktune.orchestrator.experiments.configs import changed_config, new_config
from flocktune.orchestrator.experiments.folder import FOLLOWER, ExperimentFolder, Plan, Row
from flocktune.orchestrator.experiments.results import save_results
from flocktune.orchestrator.experiments.summary import summarize_experiment
from flocktune.orchestrator.history import Record
from flocktune.orchestrator.redaction import redact
from flocktune.orchestrator.service.driver import Driver
from flocktune.orchestrator.service.progress import Progress
from flocktune.orchestrator.storage.run_folder import new_run_path
from flocktune.orchestrator.storage.summary import Summary
from flocktune.orchestrator.tracking.location import tracking_uri
from flocktune.orchestrator.tracking.process import MirrorProcess
from flocktune.orchestrator.tracking.status import read_tracking_status

_TICK = 0.1
_SETTLING_SECONDS = 0.8  # after an interruption, for the running search to record it

logger = logging.getLogger(__name__)


class ExperimentDriver:
    """Works in a thread and answers to the same calls as a search's `Driver`, so one foreground serves both."""

    def __init__(self, folder: ExperimentFolder, source: str, config: Record, uri: str, is_new: bool) -> None:
        """`folder` is locked, `config` is the one to run, and `uri` is the MLflow store's, with its credentials."""
        self.folder, self._source, self._config, self._uri, self._is_new = folder, source, config, uri, is_new
        self._repeats: int = config["experiment"]["repeats"]
        self._search: Driver | None = None
        self._progress: Progress | None = None
        self._mirror: MirrorProcess | None = None
        self._began = False  # whether the inputs have passed their checks
        self._ending: Record = {"state": "interrupted"}
        self._error: BaseException | None = None
        self._deadline = math.inf
        self._settled = threading.Event()  # no more results will come
        self._thread = threading.Thread(target=self._work, name="flocktune-experiment", daemon=True)

    @classmethod
    def start(cls, kind: str, config_path: Path, run_dir: Path | None, overrides: Mapping[str, Any]) -> Self:
        config, configured_uri = new_config(kind, config_path, overrides)
        folder = ExperimentFolder(run_dir or new_run_path(f"{config_path.stem}-{kind}"))
        uri = tracking_uri(configured_uri, folder.path.parent)
        folder.create(config)
        return cls(folder, str(config_path), config, uri, is_new=True)

    @classmethod
    def resume(cls, run_dir: Path, overrides: Mapping[str, Any]) -> Self:
        folder = ExperimentFolder(run_dir)
        folder.read_header()
        folder.lock()
        try:
            config, configured_uri = changed_config(folder, overrides)
            return cls(folder, str(run_dir), config, tracking_uri(configured_uri, folder.path.parent), is_new=False)
        except BaseException:
            folder.unlock()
            raise

    def interrupt(self, grace: float) -> None:
        """Ask `run` to return within `grace` seconds. Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + grace)
        if search := self._search:
            search.interrupt(grace)

    def run(self, on_progress: Callable[[Progress], None]) -> Summary:
        try:
            self._thread.start()
            while not self._settled.wait(_TICK) and not self._interrupted():
                if self._progress:
                    on_progress(self._progress)
            self._settled.wait(_SETTLING_SECONDS)
            if self._error and not self._began:
                if self._is_new and isinstance(self._error, InputError):
                    self.folder.discard()
                raise self._error
            if self._began:
                self._end()
            if self._mirror:
                self._mirror.finish(lambda: self._deadline, patient=False)
            while self._thread.is_alive() and time.monotonic() < self._deadline:
                self._thread.join(_TICK)
            if isinstance(self._error, InputError):
                raise self._error
            return summarize_experiment(self.folder, running=False)
        finally:
            self.folder.unlock()

    def _interrupted(self) -> bool:
        return self._deadline < math.inf

    def _work(self) -> None:
        # Settled before Ray shuts down, so that the results are saved and MLflow catches up meanwhile.
        with ExitStack() as ray:
            try:
                plan, stored = self.folder.read_plan(), self.folder.read_header()["config"]
                ending = self.folder.read_ending()
                if plan and ending.get("state") == "finished" and _same_work(stored, self._config):
                    self._ending = ending
                    self._begin(plan)
                    self._run_searches(plan, mirror_all=True)
                else:
                    self._run_rows(plan, ray)
            except BaseException as error:
                if not isinstance(error, InputError):
                    logger.exception("The experiment stopped")
                self._error = error
            finally:
                self._settled.set()

    def _run_rows(self, plan: Plan | None, ray: ExitStack) -> None:
        # Imported here because it takes SciPy and pyarrow, and a signal must find the folder made before that.
        from flocktune.orchestrator.experiments.differences import differences_from_first

        plan, datasets = check_rows(self.folder, self._config, plan, self._source)
        if self._interrupted():
            return
        self.folder.clear_ending()
        self._begin(plan)
        cluster = self._config["shared"]["cluster"]
        try:
            ray.enter_context(connect(cluster["address"], cluster["workers"]))
        except PlacementError as error:
            raise InputError(f"{self._source}: cluster: {error}") from None
        failures = self._run_searches(plan, mirror_all=False)
        if not self._interrupted():
            self._ending = {
                "state": "failed" if failures else "finished",
                "message": "\n".join(failures) or None,
                "differences": differences_from_first(self.folder, plan.rows, datasets),
            }

    def _begin(self, plan: Plan) -> None:
        self.folder.change_config(self._config)
        self.folder.write_plan(plan)
        self._began = True
        self._mirror = MirrorProcess(self.folder, self._uri, FOLLOWER)

    def _run_searches(self, plan: Plan, mirror_all: bool) -> list[str]:
        """Returns the failures. One repeat of every row comes first, so that a table is whole early."""
        searches = [(row, repeat) for repeat in range(self._repeats) for row in plan.rows]
        failures = []
        for index, (row, repeat) in enumerate(searches):
            if self._interrupted():
                break

            def note(progress: Progress, index: int = index, name: str = row.name) -> None:
                stage = f"{name} ({index + 1} of {len(searches)}), {progress.stage}"
                self._progress = replace(progress, stage=stage, notes=plan.notes)

            if (search := self._open_search(row, repeat, mirror_all)) is None:
                continue
            self._search = search
            if self._interrupted():
                search.interrupt(0)
            if (summary := search.run(note))["state"] == "failed":
                failures.append(f"row {row.name!r}, repeat {repeat}: {summary['message']}")
        return failures

    def _open_search(self, row: Row, repeat: int, mirror_all: bool) -> Driver | None:
        """None for a search that has nothing to train or to tell MLflow."""
        folder = self.folder.search(row, repeat)
        config = Config.from_stored(row.config(self._config["shared"], repeat) | {"tracking": {"uri": self._uri}})
        stored = config.stored()
        if folder.header.exists():
            state, mirrored = folder.read()[0], read_tracking_status(folder.tracking_status)
            in_mlflow = mirrored["up_to_date"] and mirrored["tracking_uri"] == stored["tracking"]["uri"]
            if state.finished and state.config["search"] == stored["search"] and in_mlflow and not mirror_all:
                return None
            folder.lock()
        else:
            folder.create(stored)
        try:
            return Driver(folder, f"{self._source}: row {row.name!r}", lambda _: config)
        except BaseException:
            folder.unlock()
            raise

    def _end(self) -> None:
        ending, error = self._ending, self._error
        if error and not self._interrupted() and ending["state"] != "finished":
            known = isinstance(error, SearchError | InputError | OSError)
            ending = {
                "state": "failed",
                "message": redact(str(error) if known else f"{error!r}; see {self.folder.log}"),
            }
        try:
            self.folder.write_ending({"time": time.time(), **ending})
            save_results(self.folder, summarize_experiment(self.folder, running=False))
        except OSError as cause:
            raise SearchError(
                f"{self.folder.path}: {cause.strerror}. Mend that, then resume; no result is lost"
            ) from None


def _same_work(before: Record, after: Record) -> bool:
    return before["experiment"] == after["experiment"] and all(
        before["shared"][section] == after["shared"][section] for section in ("search", "data")
    )
