"""The built-in trainer's finishing step: pick the winner free of the search's luck, then score it on the test part."""

from collections.abc import Container
from typing import TYPE_CHECKING, NamedTuple

from flocktune.orchestrator.analysis.older_formats import CompletedTests
from flocktune.orchestrator.analysis.summary import best_of, is_untuned
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.core.records import Candidate, TrainingRecord
from flocktune.orchestrator.core.study import Study, derive_seed
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.tasks.base import Finishing
from flocktune.trainer.errors import SearchError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.output import PARTIAL_SUFFIX, write_durably
from flocktune.trainer.jobs import TEST_PROBABILITIES_FILE, Failed, Outcome

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config

_CONFIRM_STREAM, _TEST_STREAM = 1, 2


class _Training(NamedTuple):
    candidate: Candidate
    fold: int | None  # None: a final training, scored on the test part
    repeat: int = 0  # a final training's seed, by number

    @property
    def key(self) -> str:
        whose = "defaults" if self.candidate is None else self.candidate
        return f"finish-{whose}-{'test' if self.fold is None else self.fold}{f'-{self.repeat}' if self.repeat else ''}"


class ConfirmAndTest(Finishing):
    """Derives what is left to do from the journal, so it resumes at any point and never repeats a training."""

    def __init__(self, config: "Config", recorder: Recorder, study: Study) -> None:
        super().__init__(config, recorder, study)
        self._trainings: dict[str, _Training] = {}

    def next_job(self, in_flight: Container[str]) -> Assignment | None:
        for training in () if self.done else self._due():
            if (key := training.key) not in in_flight:
                candidate, fold, repeat = self._trainings[key] = training
                params = {} if candidate is None else self._state.history.evaluations[candidate].params
                # Every candidate gets the same seeds, so that they are compared in pairs.
                stream = (repeat, _TEST_STREAM) if fold is None else (fold, _CONFIRM_STREAM)
                return Assignment(key, params, fold, derive_seed(self._config.seed, 0, *stream))
        return None

    def record(self, outcome: Outcome) -> None:
        candidate, fold, repeat = self._trainings[outcome.key]
        record: TrainingRecord = {"kind": "test" if fold is None else "confirm", "evaluation": candidate, "fold": fold}
        if repeat:
            record |= {"kind": "retest", "repeat": repeat}
        if isinstance(outcome, Failed):
            record["error"] = outcome.error
        else:
            # The first seed's model is the one that is kept, whatever the others score.
            folder = self._recorder.folder
            if repeat:
                self._write(folder.predictions(candidate, repeat), outcome.files[TEST_PROBABILITIES_FILE])
            else:
                for name, content in outcome.files.items():
                    self._write(folder.model(candidate) / name, content)
            record |= {"score": outcome.metrics["score"], "metrics": outcome.metrics}
            record |= {"curve": outcome.curve, "confusion": outcome.confusion}
        self._recorder.append(record)

    def _due(self) -> list[_Training]:
        """The trainings that the present stage still lacks. When it lacks none, the next stage begins."""
        state = self._state
        assert state.defaults
        baseline = state.defaults["evaluation"]
        candidates = list(dict.fromkeys([*self._finalists(), baseline]))
        folds = [_Training(each, fold) for each in candidates for fold in range(state.folds)]
        if unconfirmed := [each for each in folds if each.fold not in state.confirmations.get(each.candidate, ())]:
            return unconfirmed
        if (winner := self._winner_among(candidates)) != state.winner:
            self._recorder.append({"kind": "winner", "evaluation": winner})
        # Further seeds serve only to compare the two.
        repeats = range(1 if is_untuned(best_of(state), state.defaults) else self._config.search.test_seeds)
        tested = {each: state.tests_of(each) for each in (winner, baseline)}
        if not (untested := [_Training(each, None, n) for n in repeats for each in tested if n not in tested[each]]):
            self._conclude(winner)
        return untested

    def _conclude(self, winner: int) -> None:
        folder = self._recorder.folder
        for path in folder.model(winner).iterdir():
            if not path.name.endswith(PARTIAL_SUFFIX):
                self._write(folder.winner / path.name, path.read_bytes())
        if (comparison := CompletedTests(folder, self._state).compare()) != self._state.comparison:
            self._recorder.append({"kind": "comparison", "comparison": comparison})
        self.done = True

    def _write(self, path: Location, content: bytes) -> None:
        self._recorder.folder.require_lock()
        write_durably(path, content)

    def _winner_among(self, candidates: list[Candidate]) -> int:
        state = self._state
        scores = {
            each: score
            for each in candidates
            if each is not None
            and (score := state.confirmed_score(each)) is not None
            and "error" not in state.tests.get(each, ())
        }
        if not scores:
            results = [
                *state.tests.values(),
                *(each for folds in state.confirmations.values() for each in folds.values()),
            ]
            cause = next(each["error"] for each in reversed(results) if "error" in each)
            raise SearchError(f"every finalist failed when it was trained again, the last with:\n{cause}")
        return max(scores, key=scores.__getitem__)
