"""The finishing step: pick the winner free of the search's luck, then score it on the test part."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from flocktune.orchestrator.analysis.comparison import compare_with_defaults
from flocktune.orchestrator.analysis.stored_tests import StoredTests, predictions_path
from flocktune.orchestrator.core.failure_causes import commonest_causes
from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.core.study import Study, derive_seed
from flocktune.orchestrator.service.ledger import Ledger
from flocktune.orchestrator.storage.state import Candidate
from flocktune.trainer.errors import SearchError
from flocktune.trainer.files.durable import PARTIAL_SUFFIX, write_durably
from flocktune.trainer.files.locations import Location
from flocktune.trainer.jobs import TEST_PROBABILITIES_FILE, Failed, Trained

_CONFIRM_STREAM, _TEST_STREAM = 1, 2


class _Training(NamedTuple):
    candidate: Candidate
    fold: int | None  # None: a final training, scored on the test part
    repeat: int = 0  # a final training's seed, by number

    @property
    def key(self) -> str:
        whose = "defaults" if self.candidate is None else self.candidate
        return f"finish-{whose}-{'test' if self.fold is None else self.fold}{f'-{self.repeat}' if self.repeat else ''}"


class Finishing:
    """Derives what is left to do from the journal, so it resumes at any point and never repeats a training."""

    def __init__(self, ledger: Ledger, study: Study) -> None:
        self._ledger, self._state, self._study = ledger, ledger.state, study
        self._open: dict[str, _Training] = {}
        self._retries: Counter[str] = Counter()
        self.done = False

    def next_job(self) -> Assignment | None:
        for training in self._due():
            if (key := training.key) not in self._open:
                candidate, fold, repeat = self._open[key] = training
                # Every candidate gets the same seeds, so that they are compared in pairs.
                stream = (repeat, _TEST_STREAM) if fold is None else (fold, _CONFIRM_STREAM)
                return Assignment(key, self._params(candidate), fold, derive_seed(self._study.problem.seed, 0, *stream))
        return None

    def owns(self, key: str) -> bool:
        return key in self._open

    def record(self, outcome: Trained | Failed) -> bool:
        """Returns whether the training will be tried again."""
        candidate, fold, repeat = self._open.pop(outcome.key)
        retries = self._state.config["search"]["retries"]
        if isinstance(outcome, Failed) and outcome.retry and self._retries[outcome.key] < retries:
            self._retries[outcome.key] += 1
            return True  # with no record, the training is still due
        record: Record = {"kind": "test" if fold is None else "confirm", "evaluation": candidate, "fold": fold}
        if repeat:
            record |= {"kind": "retest", "repeat": repeat}
        if isinstance(outcome, Failed):
            record["error"] = outcome.error
        else:
            # The first seed's model is the one that is kept, whatever the others score.
            folder = self._ledger.folder
            if repeat:
                self._write(predictions_path(folder, candidate, repeat), outcome.files[TEST_PROBABILITIES_FILE])
            else:
                for name, content in outcome.files.items():
                    self._write(folder.model(candidate) / name, content)
            record |= {"score": outcome.metrics["score"], "metrics": outcome.metrics}
            record |= {"curve": outcome.curve, "confusion": outcome.confusion}
        self._ledger.append(record)
        return False

    def _due(self) -> Iterator[_Training]:
        """The trainings that the present stage still lacks. When it lacks none, the next stage begins."""
        state = self._state
        if self.done:
            return
        if state.finalists is None:
            self._choose_finalists()
        assert state.finalists
        if state.defaults is None:
            # A user's objective has no test part, and may well give the same score again.
            self._ledger.append({"kind": "winner", "evaluation": state.finalists[0]})
            self.done = True
            return
        baseline = state.defaults["evaluation"]
        candidates = dict.fromkeys([*state.finalists, baseline])
        confirmed = state.confirmations
        folds = [
            _Training(each, fold)
            for each in candidates
            for fold in range(state.folds)
            if fold not in confirmed.get(each, ())
        ]
        if folds:
            yield from folds
            return
        if (winner := self._winner_among(list(candidates))) != state.winner:
            self._ledger.append({"kind": "winner", "evaluation": winner})
        # Further seeds serve only to compare the two.
        repeats = range(1 if state.winner_is_untuned else state.config["search"]["test_seeds"])
        tested = {each: state.tests_of(each) for each in (winner, baseline)}
        if untested := [_Training(each, None, n) for n in repeats for each in tested if n not in tested[each]]:
            yield from untested
            return
        self._conclude(winner)

    def _conclude(self, winner: int) -> None:
        folder = self._ledger.folder
        for path in folder.model(winner).iterdir():
            if not path.name.endswith(PARTIAL_SUFFIX):
                self._write(folder.winner / path.name, path.read_bytes())
        if (comparison := compare_with_defaults(StoredTests(folder, self._state))) != self._state.comparison:
            self._ledger.append({"kind": "comparison", "comparison": comparison})
        self.done = True

    def _write(self, path: Location, content: bytes) -> None:
        self._ledger.folder.require_lock()
        write_durably(path, content)

    def _choose_finalists(self) -> None:
        finalists = self._study.ranking(self._state.config["search"]["finalists"])
        if not finalists:
            cause = commonest_causes(self._study.history.evaluations)[0]
            raise SearchError(f"every evaluation failed, {cause.evaluations} of them with:\n{cause.error}")
        self._ledger.append({"kind": "finalists", "evaluations": [each.number for each in finalists]})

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

    def _params(self, candidate: Candidate) -> Record:
        return {} if candidate is None else self._state.history.evaluations[candidate].params
