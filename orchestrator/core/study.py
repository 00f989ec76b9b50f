"""Ask and tell: the study hands out jobs and takes their scores."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flocktune.orchestrator.core import overtime
from flocktune.orchestrator.core.budget import Budget
from flocktune.orchestrator.core.goals import Archive, Bounds, Goals, Mode
from flocktune.orchestrator.core.halving import MAX_STEPS, rungs_for
from flocktune.orchestrator.core.history import Evaluation, History, Job
from flocktune.orchestrator.core.known_scores import KnownScores
from flocktune.orchestrator.core.ranking import distinct, ranked
from flocktune.orchestrator.core.records import (
    AskRecord,
    ErrorRecord,
    Metrics,
    MoveRecord,
    ParticleMove,
    Record,
    StepRecord,
    TellRecord,
)
from flocktune.orchestrator.core.strategies import DEFAULT_STRATEGY, strategy_class
from flocktune.orchestrator.core.strategies.base import Move, NextFold, Problem, SwarmSettings
from flocktune.search_spaces import Space
from flocktune.search_spaces.space import detached
from flocktune.trainer.settings import MAX_FOLDS

DEFAULT_RETRIES = 3


def derive_seed(*key: int) -> int:
    """A seed that every library accepts, the same for the same key in any process."""
    return int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)


class Study:
    """A search over `space`, with no Ray and no files.

    `points` are evaluated first, less any repeats, and the first of them on all its folds before anything else.
    Every change is handed to `on_record` before the study acts on it, and a study given those `records` goes on
    where they end, asking again for the jobs that were in flight. A job that fails is handed out again, up to
    `retries` times. With `max_steps`, the steps of a whole training, `report` stops hopeless jobs,
    unless `stops` is False, which leaves that to the caller and `stop`.

    `mode` may name several objectives, as in `{"accuracy": "max", "seconds": "min"}`, and `constraints` bounds metrics,
    as in `{"latency": {"max": 20}}`. Each result is then a dict, and the first objective is the score.
    """

    def __init__(
        self,
        space: Space | Mapping[str, Any],
        mode: Mode | Mapping[str, Mode] = "max",
        folds: int = 1,
        seed: int = 0,
        strategy: str = DEFAULT_STRATEGY,
        *,
        constraints: Mapping[str, Bounds] | None = None,
        max_steps: int | None = None,
        stops: bool = True,
        swarm: SwarmSettings | None = None,
        budget: Budget | None = None,
        points: Sequence[Mapping[str, Any]] = (),
        retries: int = DEFAULT_RETRIES,
        records: Iterable[Record] = (),
        on_record: Callable[[Record], None] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.goals = Goals.of(mode, constraints)
        if not (isinstance(folds, int | np.integer) and 1 <= folds <= MAX_FOLDS):
            raise ValueError(f"folds must be a whole number from 1 to {MAX_FOLDS}, got {folds!r}")
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"seed must be a whole number from 0 up, got {seed!r}")
        if not (isinstance(retries, int | np.integer) and retries >= 0):
            raise ValueError(f"retries must be a whole number from 0 up, got {retries!r}")
        if not (max_steps is None or (isinstance(max_steps, int | np.integer) and 1 <= max_steps <= MAX_STEPS)):
            raise ValueError(f"max_steps must be a whole number from 1 to {MAX_STEPS:,}, got {max_steps!r}")
        space = space if isinstance(space, Space) else Space(space)
        self.budget = budget or Budget()
        self._retries = retries
        self.history = History()
        for record in records:
            self.history.apply(record)
        self._points = list({space.encode(point).tobytes(): point for point in points}.values())
        starts = [space.encode(point) for point in self._points]
        swarm, is_timed = swarm or SwarmSettings(), self.budget.max_time is not None
        self.problem = Problem(
            space, folds, self.goals, seed, swarm, starts, rungs_for(max_steps), max_steps, is_timed, stops
        )
        self._strategy = strategy_class(strategy)(self.problem, self.history)
        self._on_record = on_record
        created = time.monotonic()
        self._clock = clock or (lambda: time.monotonic() - created)  # seconds spent on the search so far
        self._asked_at: dict[tuple[int, int], float] = {}  # of the jobs in flight, where the budget is time
        self._archive, self._archived, self._last_gain = Archive(self.goals), 0, -1
        self._to_repeat = OrderedDict.fromkeys(self.history.in_flight)
        self._exhausted = False
        self._known = KnownScores(self.problem)

    def add(self, params: Mapping[str, Any], score: float | Mapping[str, float], fold: int = 0) -> None:
        """Give a score that is known from elsewhere. It steers the swarm and can win, and counts against no budget.

        Repeats are averaged. `ask` takes it in after the `points`, unless those parameters have been evaluated here.
        """
        if not (isinstance(fold, int | np.integer) and 0 <= fold < self.problem.folds):
            raise ValueError(f"fold must be a whole number from 0 to {self.problem.folds - 1}, got {fold!r}")
        values = self._goal_values(score, {}, self.goals.names)
        if unusable := [name for name, value in values.items() if not math.isfinite(value)]:
            raise ValueError(f"the {unusable[0]} must be finite, got {values[unusable[0]]!r}")
        self._known.add(params, int(fold), values)
        self._exhausted = False

    def ask(self) -> Job | None:
        """The next job. None means wait for a tell, unless the study is `finished`."""
        while self._to_repeat:
            if (key := self._to_repeat.popitem(last=False)[0]) in self.history.in_flight:
                return self._hand_out(*key)
        if len(self.history.evaluations) >= len(self._points):
            for given in self._known.records(self._strategy, self._describe):
                self._record(given)
        proposal = self._propose()
        self._exhausted = proposal is None and not self.history.in_flight
        if proposal is None:
            return None
        record: MoveRecord | AskRecord
        if isinstance(proposal, Move):
            number = len(self.history.evaluations)
            record = {"kind": "move", "move": self._describe(proposal), "fold": proposal.fold}
        else:
            number = proposal.evaluation
            record = {"kind": "ask", "evaluation": number, "fold": proposal.fold}
        if proposal.memo:
            record["memo"] = proposal.memo
        self._record(record)
        return self._hand_out(number, proposal.fold)

    def report(
        self, job: Job, step: int, score: float | Mapping[str, float] | None, metrics: Mapping[str, float] | None = None
    ) -> bool:
        """Give a job's score so far. Steps count from 1. False means stop the job, and tell its last score."""
        self._require_in_flight(job)
        if not (isinstance(step, int | np.integer) and step >= 1):
            raise ValueError(f"step must be a whole number from 1 up, got {step!r}")
        if isinstance(score, Mapping):
            metrics = {**(metrics or {}), **score}
            return self.report(job, step, metrics.get(self.goals.first), metrics)
        evaluation, fold = self.history.evaluations[job.evaluation], job.fold
        finite = {name: float(value) for name, value in (metrics or {}).items() if math.isfinite(value)}
        record = StepRecord(kind="step", evaluation=job.evaluation, fold=fold, step=int(step), metrics=finite)
        if score is not None and math.isfinite(score):
            record["score"] = float(score)
        known, last = evaluation.curves.get(fold, {}).get(step), evaluation.last_step(fold)
        if known and (known.get("score"), known["metrics"]) == (record.get("score"), finite):
            return "stop" not in known  # a job that was interrupted says it again
        if last and "stop" in last and last["step"] < step:
            stop = step < (self.problem.max_steps or 0)
        else:
            judged = score is not None and step in self.rungs_of(job)
            stop = judged and self._strategy.should_stop(record)
        if stop:
            record["stop"] = True
        self._record(record)
        return not stop

    def stop(self, job: Job) -> None:
        """Mark a job that something else has stopped at its last report, before its score is told."""
        self._require_in_flight(job)
        if not (last := self.history.evaluations[job.evaluation].last_step(job.fold)):
            raise ValueError(f"fold {job.fold} of evaluation {job.evaluation} has reported no step")
        if "stop" not in last:
            record = StepRecord(
                kind="step",
                evaluation=job.evaluation,
                fold=job.fold,
                step=last["step"],
                metrics=last["metrics"],
                stop=True,
            )
            if "score" in last:
                record["score"] = last["score"]
            self._record(record)

    def rungs_of(self, job: Job) -> tuple[int, ...]:
        """The steps at which `report` may stop it. The first evaluation, often the defaults, is trained in full.

        A setting that gets another training passes the rung at which it was stopped.
        """
        evaluations, rungs = self.history.evaluations, self.problem.rungs if self.problem.stops else ()
        if (earlier := evaluations[job.evaluation].revives) is not None:
            return tuple(rung for rung in rungs if rung > evaluations[earlier].steps)
        return rungs if job.evaluation else ()

    def tell(
        self,
        job: Job,
        score: float | Mapping[str, float],
        metrics: Mapping[str, float] | None = None,
        *,
        seconds: float | None = None,
    ) -> None:
        """Give a job's score, or a dict of every objective and constrained metric. A stopped job needs only a score.

        A value that isn't finite is a training that diverged, and fails the evaluation. Under `max_time`, settings
        are weighed by the `seconds` that they take to train, which by default are those since the job was asked for.
        """
        self._require_in_flight(job)
        if not (seconds is None or 0 <= seconds < math.inf):
            raise ValueError(f"seconds must be a finite number from 0 up, got {seconds!r}")
        was_stopped = "stop" in (self.history.evaluations[job.evaluation].last_step(job.fold) or ())
        values = self._goal_values(score, metrics or {}, [self.goals.first] if was_stopped else self.goals.names)
        if diverged := [name for name, value in values.items() if not math.isfinite(value)]:
            self.fail(job, f"the {diverged[0]} is {values[diverged[0]]}", retry=False)
            return
        given = {**(metrics or {}), **(score if isinstance(score, Mapping) else {})}
        given |= {name: float(given[name]) for name in self.goals.names if name in given}
        finite = {name: value for name, value in given.items() if name not in self.goals.names or math.isfinite(value)}
        record = TellRecord(
            kind="tell", evaluation=job.evaluation, fold=job.fold, score=values[self.goals.first], metrics=finite
        )
        if (asked_at := self._asked_at.pop((job.evaluation, job.fold), None)) is not None and seconds is None:
            seconds = max(self._clock() - asked_at, 0.0)
        if self.problem.is_timed and seconds is not None:
            record["seconds"] = float(seconds)
        self._record(record)

    def fail(self, job: Job, error: str, *, retry: bool = True) -> None:
        """Report an error. `ask` gives the job again with another seed, until it is given up and its evaluation fails.

        Retries come on top of the budget, so that an error can't cost the leader its last fold.
        """
        self._require_in_flight(job)
        self._asked_at.pop((job.evaluation, job.fold), None)
        evaluation = self.history.evaluations[job.evaluation]
        retried = evaluation.retries.get(job.fold, 0)
        retry = retry and retried < self._retries and self._strategy.should_retry(evaluation, retried)
        self._record(
            ErrorRecord(kind="retry" if retry else "fail", evaluation=job.evaluation, fold=job.fold, error=error)
        )
        if retry:
            self._to_repeat[job.evaluation, job.fold] = None

    def reopen(self, evaluations: Iterable[int] | None = None) -> None:
        """Give failed evaluations, by default all, another try. Each fold that failed is asked with its last seed."""
        failed = self.history.failed
        if numbers := sorted(failed if evaluations is None else failed.intersection(evaluations)):
            jobs = [(number, fold) for number in numbers for fold in self.history.evaluations[number].errors]
            self._record({"kind": "reopen", "evaluations": numbers})
            self._to_repeat.update(dict.fromkeys(jobs))
            self._strategy = type(self._strategy)(self.problem, self.history)  # it has cached their failures
            self._exhausted = False

    @property
    def finished(self) -> bool:
        """True once `ask` has found nothing to start and nothing to wait for."""
        return self._exhausted

    @property
    def best(self) -> Evaluation:
        """The evaluation that the strategy recommends now. With several objectives, the best on the first."""
        if ranking := self.ranking(1):
            return ranking[0]
        if self.goals.constraints and self.history.scored:
            raise ValueError(f"no evaluation keeps the constraints on {', '.join(self.goals.constraints)}")
        raise ValueError("no evaluation has a score yet")

    @property
    def front(self) -> list[Evaluation]:
        """The evaluations that no other beats on every objective, best score first.

        Each has all its folds, was not stopped, and keeps the constraints.
        """
        self._update_archive()
        return distinct(self.problem.space, self._archive.members(), len(self.history.evaluations))

    def ranking(self, count: int) -> list[Evaluation]:
        """Up to `count` evaluations with distinct parameters, best first. None has failed or breaks a constraint.

        Those that were stopped early are left out, unless there are no others and the score is the only goal.

        No evaluation with all its folds has a better mean than the first, unless the first is still being raced.
        """
        spent = not self.history.in_flight and (
            self.budget.folds_left(self.history) <= 0 or self.budget.is_out_of_time(self._clock)
        )
        return distinct(self.problem.space, ranked(self._strategy, is_racing=not spent), count)

    def _goal_values(
        self, score: float | Mapping[str, float], metrics: Mapping[str, float], names: list[str]
    ) -> Metrics:
        given = {**metrics, **(score if isinstance(score, Mapping) else {self.goals.first: score})}
        if missing := [name for name in names if name not in given]:
            raise ValueError(f"the result has no {', '.join(missing)}: give a dict with {', '.join(names)}")
        if wrong := [name for name in names if not hasattr(given[name], "__float__")]:
            raise TypeError(f"the {wrong[0]} must be a number, got {given[wrong[0]]!r}")
        return {name: float(given[name]) for name in names}

    def _update_archive(self) -> None:
        """Each evaluation is offered at its last score, so that the outcome doesn't depend on when this is called."""
        scored, folds = self.history.scored, self.problem.folds
        for number, fold in scored[self._archived :]:
            evaluation = self.history.evaluations[number]
            is_last = evaluation.has_whole_scores(folds) and fold == next(reversed(evaluation.scores))
            if is_last and self._archive.offer(evaluation):
                self._last_gain = max(self._last_gain, number)
        self._archived = len(scored)

    def _propose(self) -> Move | NextFold | None:
        strategy, evaluations, folds_left = (
            self._strategy,
            self.history.evaluations,
            self.budget.folds_left(self.history),
        )
        if folds_left <= 0 or (evaluations and self.budget.is_out_of_time(self._clock)):
            late = overtime.fold_past_the_deadline(strategy, self.budget.max_time) if folds_left > 0 else None
            return (
                late
                or overtime.fold_of_a_reopened_leader(strategy)
                or overtime.fold_towards_a_feasible_winner(strategy)
            )
        may_move = self.budget.allows_a_move(self.history, len(self._points), self._evaluations_since_improvement)
        is_used_up = len(evaluations) - len(self.history.revived) >= (self.problem.space.size or math.inf)
        if proposal := strategy.propose(may_move and not is_used_up, folds_left):
            return proposal
        may_revive = may_move and is_used_up and folds_left >= self.problem.folds
        return (strategy.revival() if may_revive else None) or overtime.fold_towards_a_feasible_winner(strategy)

    def _evaluations_since_improvement(self) -> int:
        if self.goals.is_plain:
            return self._strategy.evaluations_since_improvement()
        self._update_archive()
        return sum(bool(each.scores or each.errors) for each in self.history.evaluations[self._last_gain + 1 :])

    def _describe(self, move: Move) -> ParticleMove:
        space, number = self.problem.space, len(self.history.evaluations)
        previous = self.history.latest.get(move.particle)
        if number < len(self._points):
            # As the user wrote them: 1e-4 doesn't survive the way to the unit box and back.
            params = space.params_with(detached(space.values_in(self._points[number])))
        else:
            params = space.decode(move.position)
        described: ParticleMove = {
            "particle": move.particle,
            "iteration": previous.iteration + 1 if previous else 0,
            "position": move.position.tolist(),
            "velocity": move.velocity.tolist(),
            "params": params,
            "personal_best": move.personal_best,
            "global_best": move.global_best,
        }
        if move.revives is not None:
            described["params"], described["revives"] = (
                detached(self.history.evaluations[move.revives].params),
                move.revives,
            )
        return described

    def _hand_out(self, number: int, fold: int) -> Job:
        if self.problem.is_timed:
            self._asked_at[number, fold] = self._clock()
        evaluation = self.history.evaluations[number]
        # With the same seed, an error that came of a random draw would come again. The 0 sets it apart from the
        # finishing step's seeds.
        retry = [0, evaluation.retries[fold]] if fold in evaluation.retries else []
        return Job(number, fold, detached(evaluation.params), derive_seed(self.problem.seed, number, fold, *retry))

    def _require_in_flight(self, job: Job) -> None:
        if (job.evaluation, job.fold) not in self.history.in_flight:
            raise ValueError(f"fold {job.fold} of evaluation {job.evaluation} is not in flight: was it told twice?")

    def _record(self, record: Record) -> None:
        if self._on_record:
            self._on_record(record)
        self.history.apply(record)
