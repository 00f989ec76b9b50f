"""A function's finishing step: fresh seeds pick a noisy one's winner, which is compared with the defaults."""

import math
from collections.abc import Container
from statistics import mean
from typing import TYPE_CHECKING, NamedTuple

from flocktune.orchestrator.analysis.series import sign_of
from flocktune.orchestrator.core.messages import Assignment
from flocktune.orchestrator.core.records import Candidate, ComparedMetric, Confirmation, TrainingRecord
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.tasks.base import Finishing
from flocktune.trainer.jobs import Failed, Outcome

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config


class _Run(NamedTuple):
    candidate: Candidate
    number: int  # the fold, or where there is only one, the seed

    @property
    def key(self) -> str:
        return f"finish-{'defaults' if self.candidate is None else self.candidate}-{self.number}"


class RepeatFinalists(Finishing):
    def __init__(self, config: Config, recorder: Recorder, study: Study) -> None:
        super().__init__(config, recorder, study)
        self._runs: dict[str, _Run] = {}

    def next_job(self, in_flight: Container[str]) -> Assignment | None:
        if not (run := next((each for each in self._due() if each.key not in in_flight), None)):
            return None
        state, self._runs[run.key] = self._state, run
        if run.candidate is None:
            assert state.defaults
            params = state.defaults["params"]
        else:
            params = state.history.evaluations[run.candidate].params
        return Assignment(run.key, params, run.number % state.folds, self._fresh_seed(run.number))

    def record(self, outcome: Outcome) -> None:
        candidate, number = self._runs[outcome.key]
        record: TrainingRecord = {"kind": "confirm", "evaluation": candidate, "fold": number % self._state.folds}
        if number >= self._state.folds:
            record["repeat"] = number
        if isinstance(outcome, Failed):
            record["error"] = outcome.error
        else:
            record |= {"score": outcome.metrics[self._state.objective["metric"]], "metrics": outcome.metrics}
        self._recorder.append(record)

    def _due(self) -> list[_Run]:
        """The runs that the present stage still lacks. When the last lacks none, the winner is recorded."""
        if self.done:
            return []
        state, finalists = self._state, self._finalists()
        defaults = [state.defaults["evaluation"]] if state.defaults else []
        candidates = list(dict.fromkeys([*finalists, *defaults]))
        if len(candidates) == 1:
            self._recorder.append({"kind": "winner", "evaluation": finalists[0]})
            self.done = True
            return []
        # One repeat of the leader shows whether the others are worth their cost.
        first_fold, first_score = min(state.history.evaluations[finalists[0]].scores.items())
        if not (repeat := state.confirmations.get(finalists[0], {}).get(first_fold)):
            return [_Run(finalists[0], first_fold)]
        noisy = repeat.get("score") != first_score
        wanted, count = (candidates, state.confirming_runs) if noisy else (defaults, state.folds)
        runs = [_Run(each, n) for each in wanted for n in range(count)]
        unknown = [each for each in runs if self._score(each, noisy) is None]
        if not (due := [each for each in unknown if each.number not in state.confirmations.get(each.candidate, ())]):
            self._conclude(candidates, noisy)
        return due

    def _score(self, run: _Run, fresh: bool) -> float | None:
        """Unless it must be `fresh`, the search's own will do."""
        searched = {} if fresh or run.candidate is None else self._state.history.evaluations[run.candidate].scores
        repeat = self._state.confirmations.get(run.candidate, {}).get(run.number)
        return searched.get(run.number, repeat.get("score") if repeat else None)

    def _whole_scores(self, candidates: list[Candidate], fresh: bool) -> dict[Candidate, list[float]]:
        """Of the candidates that have them all."""
        count = self._state.confirming_runs if fresh else self._state.folds
        found = {
            each: [score for n in range(count) if (score := self._score(_Run(each, n), fresh)) is not None]
            for each in candidates
        }
        return {each: scores for each, scores in found.items() if len(scores) == count}

    def _conclude(self, candidates: list[Candidate], noisy: bool) -> None:
        """If every finalist failed when it was run again, the search's own scores decide."""
        state = self._state
        fresh = noisy and bool(self._whole_scores(candidates, fresh=True).keys() & self._finalists())
        scores = self._whole_scores(candidates, fresh)
        means = {each: sign_of(state) * mean(own) for each, own in scores.items() if each is not None}
        winner = max(means, key=means.__getitem__, default=self._finalists()[0])
        confirmation: Confirmation = {"fresh_seeds": fresh, "against_defaults": None, "defaults_lead": False}
        if state.defaults and winner in scores and (untuned := scores.get(state.defaults["evaluation"])):
            confirmation["against_defaults"] = _compare(scores[winner], untuned, with_interval=fresh)
            confirmation["defaults_lead"] = sign_of(state) * mean(untuned) > means[winner]
        self._recorder.append({"kind": "winner", "evaluation": winner, "confirmation": confirmation})
        self.done = True


def _compare(winner: list[float], defaults: list[float], with_interval: bool) -> ComparedMetric:
    """With Student's paired 95% interval."""
    from flocktune.orchestrator.analysis.scores import clipped  # workers import this module, and need no SciPy

    differences = clipped(winner) - clipped(defaults)
    difference = float(differences.mean())
    compared: ComparedMetric = {
        "winner": mean(winner),
        "defaults": mean(defaults),
        "difference": difference,
        "low": None,
        "high": None,
    }
    if with_interval:
        from scipy.special import stdtrit

        count = len(differences)
        margin = float(stdtrit(count - 1, 0.975) * differences.std(ddof=1)) / math.sqrt(count)
        compared |= {"low": difference - margin, "high": difference + margin}
    return compared
