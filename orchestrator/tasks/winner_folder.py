"""On the driver: keeps the folders of the jobs that may still win, and makes the winner's into `winner/`."""

import heapq
import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from flocktune.orchestrator.analysis.series import scored_evaluations
from flocktune.orchestrator.core.history import Evaluation, message_of
from flocktune.orchestrator.core.messages import JobName
from flocktune.orchestrator.core.records import Candidate, WinnerFolderRecord
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.snapshots import Manifest, delete_snapshots, read_manifest, unpack
from flocktune.trainer.files.locations import Location, children
from flocktune.trainer.files.trees import remove_tree, sync_tree
from flocktune.trainer.jobs import Failed, Outcome

# Under racing, any evaluation that lacks folds may yet win. Once they take more room than this, only leaders are kept.
_RACED_BYTES, _RACED_LEADERS = 2 << 30, 8

logger = logging.getLogger(__name__)


class WinnerFolder:
    def __init__(self, recorder: Recorder, study: Study) -> None:
        self._recorder, self._state, self._study = recorder, recorder.state, study
        self._jobs = recorder.folder.jobs
        self._sweep: threading.Thread | None = None
        self._deleted: set[str] = set()  # some S3 stores go on listing an empty folder
        self._retrained: dict[str, Outcome] = {}

    def tidy(self, in_flight: Collection[str]) -> None:
        """In a thread, since deleting gigabytes, or anything on S3, takes a while."""
        if self._sweep and self._sweep.is_alive():
            return
        state = self._state
        leaders = self._contenders() if state.folders else []
        wanted = {*(each.number for each in leaders), *(JobName.of(key).candidate for key in in_flight), state.winner}
        wanted |= {number for number, _ in state.history.in_flight}
        self._deleted.difference_update(in_flight)
        # The newest evaluation may be between two of its folds.
        arguments = wanted, set(in_flight), len(state.history.evaluations) - (state.folds > 1)
        self._sweep = threading.Thread(target=self._delete_others, args=arguments, daemon=True)
        self._sweep.start()

    def record(self, outcome: Outcome) -> None:
        self._retrained[outcome.key] = outcome

    def fill(self) -> list[JobName]:
        """Once there is a winner. Returns the trainings that it takes first, where a folder is no longer kept."""
        state = self._state
        assert state.winner is not None
        if self._sweep:
            self._sweep.join()
        if state.folders and not state.has_winner_folder:
            sources = {fold: self._source(state.winner, fold) for fold in range(state.folds)}
            lost = [fold for fold, source in sources.items() if not source and self._had_files(state.winner, fold)]
            due = [JobName("keep", state.winner, fold) for fold in lost]
            if due := [each for each in due if each.key not in self._retrained]:
                return due
            self._place({fold: source for fold, source in sources.items() if source})
        with suppress(OSError):
            for job in children(self._jobs):
                delete_snapshots(job)
            remove_tree(self._jobs)
        return []

    def _contenders(self) -> list[Evaluation]:
        state, sign = self._state, self._study.problem.sign
        if state.folds == 1:
            return self._study.ranking(1)
        scored = scored_evaluations(state)
        raced = [each for each in scored if not (each.stopped or each.has_whole_scores(state.folds))]
        if len(raced) * state.largest_folder > _RACED_BYTES:
            raced = self._study.ranking(_RACED_LEADERS)
        complete = (each for each in scored if each.has_whole_scores(state.folds) and state.keeps_constraints(each))
        return raced + heapq.nlargest(1, complete, key=lambda each: sign * each.score) + self._study.ranking(1)

    def _delete_others(self, wanted: set[Candidate], in_flight: set[str], evaluations: int) -> None:
        """The search goes on meanwhile, so only jobs that have ended are touched."""

        def is_needed(name: JobName) -> bool:
            stage, candidate, number = name
            if stage == "search" and candidate is not None and candidate < evaluations:
                return candidate in wanted or number in state.history.evaluations[candidate].pending
            is_over = stage == "finish" and number in state.confirmations.get(candidate, ())
            return not is_over or (candidate is not None and number < state.folds)

        state = self._state
        try:
            for job in children(self._jobs):
                if not (job.name in in_flight or job.name in self._deleted or is_needed(JobName.of(job.name))):
                    delete_snapshots(job)
                    self._deleted.add(job.name)
        except (OSError, ValueError) as error:
            logger.warning("Can't tidy %s: %s", self._jobs, error)

    def _source(self, winner: int, fold: int) -> tuple[JobName, Location, Manifest] | None:
        """Where fresh seeds chose the winner, its model is one of theirs, as its score is."""
        for stage in ("finish", "keep") if self._state.fresh_seeds_choose else ("search", "finish", "keep"):
            attempt = self._state.folders.get((name := JobName(stage, winner, fold)).key)
            if attempt and (manifest := read_manifest(stored := self._jobs / name.key / attempt)):
                return name, stored, manifest
        return None

    def _had_files(self, winner: int, fold: int) -> bool:
        was_given = fold in self._state.history.evaluations[winner].given_folds
        return was_given or any(JobName(each, winner, fold).key in self._state.folders for each in ("search", "finish"))

    def _place(self, sources: dict[int, tuple[JobName, Location, Manifest]]) -> None:
        folder, recorder = self._recorder.folder, self._recorder
        recorder.append({"kind": "winner_folder", "evaluation": None})
        recorder.commit()
        folder.require_lock()
        remove_tree(folder.winner)
        for fold, (_, attempt, manifest) in sources.items():
            unpack(attempt, manifest, folder.winner if self._state.folds == 1 else folder.winner / f"fold-{fold}")
        if isinstance(folder.winner, Path) and sources:
            sync_tree(folder.winner)
        record = WinnerFolderRecord(kind="winner_folder", evaluation=self._state.winner if sources else None)
        if any(name.stage == "keep" for name, _, _ in sources.values()):
            record["retrained"] = True
        if errors := [each.error for each in self._retrained.values() if isinstance(each, Failed)]:
            record["error"] = message_of(errors[0].strip())
        recorder.append(record)
        recorder.commit()
