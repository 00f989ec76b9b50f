"""The finishing step: pick the winner free of the search's luck, then score it on the test part."""

from collections.abc import Iterator

from flocktune.orchestrator.errors import SearchError
from flocktune.orchestrator.execution.messages import Assignment
from flocktune.orchestrator.history import Record
from flocktune.orchestrator.service.ledger import Ledger
from flocktune.orchestrator.storage.state import Candidate
from flocktune.orchestrator.study import Study, derive_seed
from flocktune.trainer.files.durable import PARTIAL_SUFFIX, write_durably
from flocktune.trainer.files.locations import Location
from flocktune.trainer.jobs import Failed, Trained

_CONFIRM_STREAM, _TEST_STREAM = 1, 2


class Finishing:
    """Derives what is left to do from the journal, so it resumes at any point and never repeats a training."""

    def __init__(self, ledger: Ledger, study: Study) -> None:
        self._ledger, self._state, self._study = ledger, ledger.state, study
        self._open: dict[str, tuple[Candidate, int | None]] = {}
        self.done = False

    def next_job(self) -> Assignment | None:
        for candidate, fold in self._due():
            key = f"finish-{'defaults' if candidate is None else candidate}-{'test' if fold is None else fold}"
            if key not in self._open:
                self._open[key] = (candidate, fold)
                # Every candidate gets the same seeds, so that they are compared in pairs.
                stream = (0, _TEST_STREAM) if fold is None else (fold, _CONFIRM_STREAM)
                return Assignment(key, self._params(candidate), fold, derive_seed(self._study.problem.seed, 0, *stream))
        return None

    def owns(self, key: str) -> bool:
        return key in self._open

    def record(self, outcome: Trained | Failed) -> None:
        candidate, fold = self._open.pop(outcome.key)
        record: Record = {"kind": "test" if fold is None else "confirm", "evaluation": candidate, "fold": fold}
        if isinstance(outcome, Failed):
            record["error"] = outcome.error
        else:
            self._write(self._ledger.folder.model(candidate), outcome.files)
            record |= {"score": outcome.metrics["score"], "metrics": outcome.metrics}
            record |= {"curve": outcome.curve, "confusion": outcome.confusion}
        self._ledger.append(record)

    def _due(self) -> Iterator[tuple[Candidate, int | None]]:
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
            (each, fold) for each in candidates for fold in range(state.folds) if fold not in confirmed.get(each, ())
        ]
        if folds:
            yield from folds
            return
        if (winner := self._winner_among(list(candidates))) != state.winner:
            self._ledger.append({"kind": "winner", "evaluation": winner})
        if untested := [each for each in dict.fromkeys([winner, baseline]) if each not in state.tests]:
            yield from ((each, None) for each in untested)
            return
        folder = self._ledger.folder
        files = [path for path in folder.model(winner).iterdir() if not path.name.endswith(PARTIAL_SUFFIX)]
        self._write(folder.winner, {path.name: path.read_bytes() for path in files})
        self.done = True

    def _write(self, destination: Location, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            self._ledger.folder.require_lock()
            write_durably(destination / name, content)

    def _choose_finalists(self) -> None:
        finalists = self._study.ranking(self._state.config["search"]["finalists"])
        if not finalists:
            errors = [error for each in self._study.history.evaluations for error in each.errors.values()]
            raise SearchError(
                "no evaluation has a score" + (f"; the last failed with:\n{errors[-1]}" if errors else "")
            )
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
