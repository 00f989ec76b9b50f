"""Drives one experiment: checks every row, then runs their searches in turn on one Ray."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from flocktune.cluster.connection import connect
from flocktune.orchestrator.analysis.experiment_summary import summarize_experiment
from flocktune.orchestrator.analysis.experiment_tables import save_results
from flocktune.orchestrator.analysis.summary import Summary
from flocktune.orchestrator.config.changes import WORK_KEYS, allowed_changes
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.service.driver import Driver, is_mirrored, may_have_been_mended
from flocktune.orchestrator.service.experiment_checks import check_rows
from flocktune.orchestrator.service.experiment_configs import changed_config, new_config, require_resumable
from flocktune.orchestrator.service.progress import Progress
from flocktune.orchestrator.service.threaded import ThreadedDriver
from flocktune.orchestrator.storage.experiment_folder import FOLLOWER, ExperimentFolder, Plan, Row
from flocktune.orchestrator.storage.run_folder import new_run_path
from flocktune.orchestrator.tracking.location import usable_tracking_uri
from flocktune.orchestrator.tracking.process import MirrorProcess, announce_mirror
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.errors import SearchError


class ExperimentDriver(ThreadedDriver):
    folder: ExperimentFolder

    def __init__(self, folder: ExperimentFolder, source: str, config: Record, uri: str, is_new: bool) -> None:
        """`folder` is locked, `config` is the one to run, and `uri` is the MLflow store's, with its credentials."""
        self._config, self._uri = config, uri
        self._plan, ending = folder.read_plan(), folder.read_ending()
        finished = ending.get("state") == "finished" and _same_work(folder.read_header()["config"], config)
        super().__init__(folder, source, is_new, has_work=not (self._plan and finished))
        self._ending: Record = {"state": "interrupted"} if self._has_work else ending
        self._repeats: int = config["experiment"]["repeats"]
        self._search: Driver | None = None
        self._like: DatasetDescription | None = None  # how every row reads the table
        self._latest_progress: Progress | None = None

    @classmethod
    def start(
        cls,
        kind: str,
        config_path: Path,
        run_dir: str | Path | None,
        overrides: Mapping[str, Any],
        may_resume: bool = False,
    ) -> Self:
        config, configured_uri = new_config(kind, config_path, overrides)
        folder = ExperimentFolder(run_dir or new_run_path(f"{config_path.stem}-{kind}"))
        uri = usable_tracking_uri(configured_uri, folder)
        with folder.taken(config, may_resume) as is_new:
            require_resumable(folder, config)
            return cls(folder, str(config_path), config, uri, is_new)

    @classmethod
    def resume(cls, run_dir: str | Path, overrides: Mapping[str, Any]) -> Self:
        with (folder := ExperimentFolder(run_dir)).taken():
            config, configured_uri = changed_config(folder, overrides)
            return cls(folder, str(run_dir), config, usable_tracking_uri(configured_uri, folder), is_new=False)

    def interrupt(self, grace: float) -> None:
        super().interrupt(grace)
        if search := self._search:
            search.interrupt(grace)

    def _work(self, resources: ExitStack) -> None:
        if self._plan and not self._has_work and self._has_mended_rows(self._plan):
            self._has_work, self._ending = True, {"state": "interrupted"}
        if self._plan and not self._has_work:
            if self.submitted:
                check_rows(self.folder, self._config, self._plan, self._source)
            self._begin_with(self._plan)
            self._run_searches(self._plan, mirror_all=True)
        else:
            self._run_rows(self._plan, resources)

    def _has_mended_rows(self, plan: Plan) -> bool:
        for folder in (self.folder.search(row, repeat) for row in plan.rows for repeat in range(self._repeats)):
            state = folder.read()[0]
            if may_have_been_mended(folder, state, Config.from_stored(state.config), self._uri):
                return True
        return False

    def _progress(self) -> Progress | None:
        return self._latest_progress

    def _summary(self) -> Summary:
        return summarize_experiment(self.folder, running=False)

    def _run_rows(self, plan: Plan | None, ray: ExitStack) -> None:
        # Imported here because it takes SciPy and pyarrow, and a signal must find the folder made before that.
        from flocktune.orchestrator.analysis.differences import differences_from_first

        plan, datasets = check_rows(self.folder, self._config, plan, self._source)
        self._like = datasets[0].describe()
        if self._interrupted():
            return
        self.folder.clear_ending()
        self._begin_with(plan)
        cluster = self._config["shared"]["cluster"]
        ray.enter_context(connect(cluster["address"], cluster["workers"]))
        failures = self._run_searches(plan, mirror_all=False)
        if not self._interrupted():
            self._ending = {
                "state": "failed" if failures else "finished",
                "message": "\n".join(failures) or None,
                "differences": differences_from_first(self.folder, plan.rows, datasets),
            }

    def _begin_with(self, plan: Plan) -> None:
        self.folder.change_config(self._config)
        self.folder.write_plan(plan)
        self._begin()
        announce_mirror(self.folder, self._uri)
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
                self._latest_progress = replace(progress, stage=stage, notes=plan.notes)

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
            state = folder.read()[0]
            same_search = Config.from_stored(state.config).stored()["search"] == stored["search"]
            is_done = state.finished and same_search and not may_have_been_mended(folder, state, config, self._uri)
            if is_done and is_mirrored(folder, self._uri) and not mirror_all:
                return None
        with folder.taken(stored, may_resume=True):
            return Driver(folder, f"{self._source}: row {row.name!r}", lambda _: config, like=self._like)

    def _end(self) -> None:
        ending, error = self._ending, self._error
        if error and not self._interrupted() and ending["state"] != "finished":
            ending = {"state": "failed", "message": self._explain(error)}
        try:
            self.folder.write_ending({"time": time.time(), **ending})
            save_results(self.folder, self._summary())
        except OSError as cause:
            raise SearchError(self._explain(cause)) from None


def _same_work(before: Record, after: Record) -> bool:
    changed = allowed_changes(before["shared"], after["shared"])
    return before["experiment"] == after["experiment"] and not any(key.startswith(WORK_KEYS) for key in changed)
