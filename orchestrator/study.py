"""Ask and tell: the study hands out jobs and takes their scores."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np

from flocktune.orchestrator.budget import Budget
from flocktune.orchestrator.history import Evaluation, History, Job, Record
from flocktune.orchestrator.strategies import DEFAULT_STRATEGY, strategy_class
from flocktune.orchestrator.strategies.base import Move, NextFold, Problem, SwarmSettings
from flocktune.search_spaces import Space
from flocktune.search_spaces.space import detached
from flocktune.trainer.settings import MAX_FOLDS


def derive_seed(*key: int) -> int:
    """A seed that every library accepts, the same for the same key in any process."""
    return int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)


class Study:
    """A search over `space`, with no Ray and no files.

    `points` are evaluated first, less any repeats, and the first of them on all its folds before anything else.
    Every change is handed to `on_record` before the study acts on it, and a study given those `records` goes on
    where they end, asking again for the jobs that were in flight.
    """

    def __init__(
        self,
        space: Space,
        mode: Literal["max", "min"] = "max",
        folds: int = 1,
        seed: int = 0,
        strategy: str = DEFAULT_STRATEGY,
        *,
        swarm: SwarmSettings | None = None,
        budget: Budget | None = None,
        points: Sequence[Mapping[str, Any]] = (),
        records: Iterable[Record] = (),
        on_record: Callable[[Record], None] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if mode not in ("max", "min"):
            raise ValueError(f"mode must be 'max' or 'min', got {mode!r}")
        if not (isinstance(folds, int | np.integer) and 1 <= folds <= MAX_FOLDS):
            raise ValueError(f"folds must be a whole number from 1 to {MAX_FOLDS}, got {folds!r}")
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"seed must be a whole number from 0 up, got {seed!r}")
        self.budget = budget or Budget()
        self.history = History()
        for record in records:
            self.history.apply(record)
        self._points = list({space.encode(point).tobytes(): point for point in points}.values())
        starts = [space.encode(point) for point in self._points]
        self.problem = Problem(space, folds, 1 if mode == "max" else -1, seed, swarm or SwarmSettings(), starts)
        self._strategy = strategy_class(strategy)(self.problem, self.history)
        self._on_record = on_record
        self._clock = clock  # seconds spent on the search so far
        self._created = time.monotonic()
        self._to_repeat = deque(self.history.in_flight)
        self._exhausted = False

    def ask(self) -> Job | None:
        """The next job. None means wait for a tell, unless the study is `finished`."""
        while self._to_repeat:
            if (key := self._to_repeat.popleft()) in self.history.in_flight:
                return self._job(*key)
        proposal = self._propose()
        self._exhausted = proposal is None and not self.history.in_flight
        if proposal is None:
            return None
        memo = {"memo": proposal.memo} if proposal.memo else {}
        if isinstance(proposal, Move):
            self._record({"kind": "move", "move": self._describe(proposal), "fold": proposal.fold, **memo})
            return self._job(len(self.history.evaluations) - 1, proposal.fold)
        self._record({"kind": "ask", "evaluation": proposal.evaluation, "fold": proposal.fold, **memo})
        return self._job(proposal.evaluation, proposal.fold)

    def tell(self, job: Job, score: float, metrics: Mapping[str, float] | None = None) -> None:
        """Give a job's score. One that isn't finite fails the evaluation."""
        if math.isfinite(score):
            self._end(job, "tell", score=float(score), metrics=dict(metrics or {}))
        else:
            self.fail(job, f"the score is {score}")

    def fail(self, job: Job, error: str) -> None:
        self._end(job, "fail", error=error)

    @property
    def finished(self) -> bool:
        """True once `ask` has found nothing to start and nothing to wait for."""
        return self._exhausted

    @property
    def best(self) -> Evaluation:
        """The evaluation that the strategy recommends now."""
        if ranking := self.ranking(1):
            return ranking[0]
        raise ValueError("no evaluation has a score yet")

    def ranking(self, count: int) -> list[Evaluation]:
        """Up to `count` evaluations with distinct parameters, best first, none of them failed.

        Once the folds or the time are spent, the first is the best of those that have all their folds.
        """
        ranked = self._strategy.ranked()
        if not self.history.in_flight and (self._folds_left() <= 0 or self._out_of_time()):
            ranked = list(ranked)
            ranked = chain([each for each in ranked if len(each.scores) == self.problem.folds][:1], ranked)
        distinct: dict[bytes, Evaluation] = {}
        for evaluation in ranked:
            if len(distinct) >= count:
                break
            distinct.setdefault(self.problem.space.snap(np.array(evaluation.position)).tobytes(), evaluation)
        return list(distinct.values())

    def _propose(self) -> Move | NextFold | None:
        evaluations = self.history.evaluations
        if self._folds_left() <= 0:
            return None
        if evaluations and self._out_of_time():
            return self._overtime()
        return self._strategy.propose(self._may_move(), self._folds_left())

    def _overtime(self) -> NextFold | None:
        """Past the deadline, only the first point and one leader get their missing folds."""
        evaluations = self.history.evaluations
        if self._points and (fold := self._strategy.next_fold(evaluations[0])):
            return fold
        deadline, number = self.history.memo.get("overtime", (None, None))
        if deadline != self.budget.max_time:
            if not (leader := next(iter(self._strategy.ranked()), None)):
                return None
            number = leader.number
        fold = self._strategy.next_fold(evaluations[number])
        return fold and replace(fold, memo={"overtime": [self.budget.max_time, number]})

    def _folds_left(self) -> float:
        return (self.budget.max_folds or math.inf) - self.history.folds_asked

    def _out_of_time(self) -> bool:
        if self.budget.max_time is None:
            return False
        return (self._clock() if self._clock else time.monotonic() - self._created) >= self.budget.max_time

    def _may_move(self) -> bool:
        count, patience = len(self.history.evaluations), self.budget.patience
        if count >= min(self.budget.max_evaluations or math.inf, self.problem.space.size or math.inf):
            return False
        return not patience or count < len(self._points) or self._strategy.evaluations_since_improvement() < patience

    def _describe(self, move: Move) -> Record:
        number, previous = len(self.history.evaluations), self.history.latest.get(move.particle)
        params = self.problem.space.decode(move.position)
        if number < len(self._points):
            # As the user wrote them: 1e-4 doesn't survive the way to the unit box and back.
            params.update({name: detached(self._points[number][name]) for name in self.problem.space.parameters})
        return {
            "particle": move.particle,
            "iteration": previous.iteration + 1 if previous else 0,
            "position": move.position.tolist(),
            "velocity": move.velocity.tolist(),
            "params": params,
            "personal_best": move.personal_best,
            "global_best": move.global_best,
        }

    def _job(self, number: int, fold: int) -> Job:
        params = detached(self.history.evaluations[number].params)
        return Job(number, fold, params, derive_seed(self.problem.seed, number, fold))

    def _end(self, job: Job, kind: str, **result: Any) -> None:
        if (job.evaluation, job.fold) not in self.history.in_flight:
            raise ValueError(f"fold {job.fold} of evaluation {job.evaluation} is not in flight: was it told twice?")
        self._record({"kind": kind, "evaluation": job.evaluation, "fold": job.fold, **result})

    def _record(self, record: Record) -> None:
        if self._on_record:
            self._on_record(record)
        self.history.apply(record)
