"""An objective's finishing step: fresh seeds pick a noisy one's winner, which is compared with the defaults."""

import math
from collections.abc import Collection, Container
from statistics import mean
from typing import TYPE_CHECKING

from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.series import sign_of
from flocktune.orchestrator.core.history import message_of
from flocktune.orchestrator.core.messages import Assignment, JobName
from flocktune.orchestrator.core.records import Candidate, ComparedMetric, Confirmation, TrainingRecord
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.tasks.base import Finishing
from flocktune.orchestrator.tasks.winner_folder import WinnerFolder
from flocktune.trainer.jobs import Failed, Outcome

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config


def _run(candidate: Candidate, number: int) -> JobName:
    return JobName("finish", candidate, number)


class RepeatFinalists(Finishing):
    def __init__(self, config: Config, recorder: Recorder, study: Study) -> None:
        super().__init__(config, recorder, study)
        self._folder, self._has_concluded = WinnerFolder(recorder, study), False

    def next_job(self, in_flight: Container[str]) -> Assignment | None:
        if not (run := next((each for each in self._due() if each.key not in in_flight), None)):
            return None
        state = self._state
        if run.candidate is None:
            assert state.defaults
            params = state.defaults["params"]
        else:
            params = state.history.evaluations[run.candidate].params
        return Assignment(run.key, params, run.number % state.folds, self._fresh_seed(run.number))

    def record(self, outcome: Outcome) -> None:
        stage, candidate, number = JobName.of(outcome.key)
        if stage == "keep":
            self._folder.record(outcome)
            return
        record: TrainingRecord = {"kind": "confirm", "evaluation": candidate, "fold": number % self._state.folds}
        if number >= self._state.folds:
            record["repeat"] = number
        if isinstance(outcome, Failed):
            record["error"] = outcome.error
        else:
            record |= {"score": outcome.metrics[self._state.objective["metric"]], "metrics": outcome.metrics}
        self._recorder.append(record)

    def tidy(self, in_flight: Collection[str]) -> None:
        if not self._has_concluded:
            self._folder.tidy(in_flight)

    def _due(self) -> list[JobName]:
        if self.done:
            return []
        due = (not self._has_concluded and self._repeats_due()) or self._folder.fill()
        self.done = not due
        return due

    def _repeats_due(self) -> list[JobName]:
        """The runs that the present stage still lacks. When the last lacks none, the winner is recorded."""
        state, finalists = self._state, self._finalists()
        defaults = [state.defaults["evaluation"]] if state.defaults else []
        candidates = list(dict.fromkeys([*finalists, *defaults]))
        leader = finalists[0]
        noisy = state.history.evaluations[leader].stopped  # then all that weren't have failed, and no score is whole
        # A lone finalist may have kept a constraint by luck.
        in_doubt = len(candidates) > 1 or (bool(state.goals.constraints) and self._config.search.finalists > 1)
        if not noisy and in_doubt and (probe := self._probe(leader)):
            if self._score(probe, fresh=True) is None:
                return [probe]
            noisy = self._differs(leader, probe.number)
        if noisy:
            runs = [_run(each, n) for each in candidates for n in range(state.confirming_runs)]
        else:  # only the folds that a comparison lacks
            compared = dict.fromkeys([leader, *defaults]) if defaults else {}
            runs = [_run(each, n) for each in compared for n in range(state.folds)]
        unknown = [each for each in runs if self._score(each, noisy) is None]
        if not (due := [each for each in unknown if each.number not in state.confirmations.get(each.candidate, ())]):
            if self._replace_refuted_finalists():
                return self._repeats_due()
            self._conclude(candidates, noisy)
        return due

    def _differs(self, evaluation: int, run: int) -> bool:
        """Whether this run with a fresh seed gave another score than the search did, or another constrained value."""
        state = self._state
        searched, repeat = state.history.evaluations[evaluation], state.confirmations[evaluation][run]
        before = searched.metrics[fold := run % state.folds] | {state.goals.first: searched.scores[fold]}
        return any(repeat["metrics"][name] != before[name] for name in (state.goals.first, *state.goals.constraints))

    def _probe(self, leader: int) -> JobName | None:
        """The one repeat that shows whether the others are worth their cost. One that has failed shows nothing."""
        state = self._state
        searched, repeats = state.history.evaluations[leader].scores, state.confirmations.get(leader, {})
        for number in range(state.confirming_runs):
            if number % state.folds in searched and "error" not in repeats.get(number, ()):
                return _run(leader, number)
        return None

    def _score(self, run: JobName, fresh: bool) -> float | None:
        """Unless it must be `fresh`, the search's own will do."""
        evaluation = None if fresh or run.candidate is None else self._state.history.evaluations[run.candidate]
        searched = evaluation.scores if evaluation and not evaluation.stopped else {}
        repeat = self._state.confirmations.get(run.candidate, {}).get(run.number)
        return searched.get(run.number, repeat.get("score") if repeat else None)

    def _whole_scores(self, candidates: list[Candidate], fresh: bool) -> dict[Candidate, list[float]]:
        """Of the candidates that have them all."""
        count = self._state.confirming_runs if fresh else self._state.folds
        found = {
            each: [score for n in range(count) if (score := self._score(_run(each, n), fresh)) is not None]
            for each in candidates
        }
        return {each: scores for each, scores in found.items() if len(scores) == count}

    def _conclude(self, candidates: list[Candidate], noisy: bool) -> None:
        """If every finalist failed when it was run again, the search's own scores decide."""
        state, finalists = self._state, self._eligible(self._finalists())
        fresh = noisy and bool(self._whole_scores(candidates, fresh=True).keys() & finalists)
        scores = self._whole_scores(candidates, fresh)
        evaluations, sign = state.history.evaluations, sign_of(state)
        rivals = [each for each in self._eligible(list(scores)) if not evaluations[each].failed]
        winner = max(rivals, key=lambda each: sign * mean(scores[each]), default=finalists[0])
        failed = {
            each: message_of(run["error"].strip())
            for each in candidates
            for run in state.confirmations.get(each, {}).values()
            if "error" in run
        }
        confirmation: Confirmation = {
            "fresh_seeds": fresh,
            "against_defaults": None,
            "defaults_lead": False,
            "failed": [{"evaluation": each, "message": message} for each, message in failed.items()],
        }
        if state.defaults and winner in scores and (untuned := scores.get(state.defaults["evaluation"])):
            tried = max(1, len(set(rivals) - {state.defaults["evaluation"]}))
            confirmation["against_defaults"] = _compare(scores[winner], untuned, tried if fresh else None)
            confirmation["defaults_lead"] = sign * mean(untuned) > sign * mean(scores[winner]) and (
                state.goals.is_plain or Standing(state).defaults_match(evaluations[winner])
            )
        self._recorder.append({"kind": "winner", "evaluation": winner, "confirmation": confirmation})
        self._has_concluded = True


def _compare(winner: list[float], defaults: list[float], tried: int | None) -> ComparedMetric:
    """With Student's paired 95% interval, widened by Bonferroni's rule for the winner's being the best of `tried`."""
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
    if tried:
        from scipy.special import stdtrit

        count = len(differences)
        margin = float(stdtrit(count - 1, 1 - 0.025 / tried) * differences.std(ddof=1)) / math.sqrt(count)
        compared |= {"low": difference - margin, "high": difference + margin}
    return compared
