"""What a search has tried so far, built by applying the study's records in order, and why its failures failed."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from flocktune.orchestrator.core.records import AskRecord, Metrics, MoveRecord, ParticleMove, Record, StepRecord

# In a traceback, the exception follows the last indented lines of a frame. Its message may run over several lines.
_LAST_FRAME = re.compile(r'.*^  File "[^\n]*\n(?: +[^\n]*\n)*', re.S | re.M)
_NUMBER = re.compile(r"0x[0-9a-f]+|[-+]?\d[\d.,]*(?:e[-+]?\d+)?")


def exact_mean(values: Collection[float]) -> float:
    """So that the order of the tells doesn't show."""
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return math.fsum(value / len(values) for value in values)


@dataclass(frozen=True)
class Job:
    """One fold of one evaluation."""

    evaluation: int
    fold: int
    params: dict[str, Any] = field(compare=False)
    seed: int


@dataclass
class Evaluation:
    """One position of one particle, and its scores by fold."""

    number: int
    particle: int
    iteration: int
    position: list[float]
    velocity: list[float]
    params: dict[str, Any]
    personal_best: int | None = None  # the evaluations that pulled the particle here
    global_best: int | None = None
    revives: int | None = None  # the stopped evaluation that had these parameters
    scores: dict[int, float] = field(default_factory=dict)
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    pending: set[int] = field(default_factory=set)
    errors: dict[int, str] = field(default_factory=dict)  # of the folds that were given up
    retries: dict[int, int] = field(default_factory=dict)  # by fold, the errors after which it was tried again
    given_folds: tuple[int, ...] = ()  # whose scores were known from elsewhere
    curves: dict[int, dict[int, StepRecord]] = field(default_factory=dict, repr=False)  # by fold, then by step
    stopped_folds: set[int] = field(default_factory=set)  # whose score is that of an early step
    seconds: dict[int, float] = field(default_factory=dict)  # by fold, where the budget is time
    first_position: list[float] = field(init=False)  # before any change of the space

    def __post_init__(self) -> None:
        self.first_position = self.position

    @property
    def failed(self) -> bool:
        return bool(self.errors)

    @property
    def stopped(self) -> bool:
        """Whether one of its jobs was stopped early."""
        return bool(self.stopped_folds)

    @property
    def has_a_whole_fold(self) -> bool:
        return bool(self.scores.keys() - self.stopped_folds)

    @property
    def steps(self) -> int:
        """How far its furthest job has got."""
        return max((next(reversed(curve)) for curve in self.curves.values()), default=0)

    def last_step(self, fold: int) -> StepRecord | None:
        return next(reversed(self.curves.get(fold, {}).values()), None)

    @property
    def score(self) -> float:
        """The mean over the folds scored so far."""
        if not self.scores:
            raise ValueError(f"evaluation {self.number} has no score yet")
        return exact_mean(self.scores.values())

    @property
    def folds_started(self) -> int:
        return len(self.scores) + len(self.pending) + len(self.errors)

    def has_whole_scores(self, folds: int) -> bool:
        return len(self.scores) == folds and not self.stopped

    def has_started(self, fold: int) -> bool:
        return fold in self.scores or fold in self.pending or fold in self.errors


class Reading(NamedTuple):
    """A job's score at a step, or with no step, at the end of its whole training."""

    evaluation: int
    fold: int
    step: int | None
    score: float
    metrics: Metrics
    stop: bool = False  # whether the job ends there


class History:
    def __init__(self) -> None:
        self.evaluations: list[Evaluation] = []
        self.latest: dict[int, Evaluation] = {}  # by particle
        # Jobs, each as (evaluation, fold), in the order of their records.
        self.asked: list[tuple[int, int]] = []  # each once, however often it was tried
        self.in_flight: dict[tuple[int, int], None] = {}
        self.scored: list[tuple[int, int]] = []
        self.ended: list[tuple[int, int]] = []  # with the failures, so a job that was reopened is here twice
        self.readings: list[Reading] = []
        # Evaluations.
        self.failed: set[int] = set()
        self.reopened: set[int] = set()
        self.revived: dict[int, int] = {}  # by a stopped evaluation, the later one that trains its parameters again
        self.memo: dict[str, Any] = {}
        # What was known from elsewhere is in the lists above, and counts against no budget.
        self.given_evaluations = self.given_folds = 0

    @property
    def folds_asked(self) -> int:
        return len(self.asked)

    @property
    def folds_ended(self) -> int:
        return len(self.asked) - len(self.in_flight)

    @property
    def folds_trained(self) -> int:
        return self.folds_ended - self.given_folds

    @property
    def retries(self) -> int:
        """How many errors were followed by another try, at once or on reopening."""
        return sum(sum(each.retries.values()) for each in self.evaluations) + len(self.ended) - self.folds_ended

    def apply(self, record: Record) -> None:
        """Take in one record. Kinds that aren't the study's are passed over."""
        match record["kind"]:
            case "move":
                self._start(self._add(record["move"]).number, record)
            case "given":
                self._give(self._add(record["move"]), dict(record["scores"]), dict(record.get("metrics", ())))
            case "space":
                for each, *moved in zip(self.evaluations, record["positions"], record["velocities"], strict=True):
                    each.position, each.velocity = moved
            case "ask":
                self._start(record["evaluation"], record)
            case "step":
                curve = self.evaluations[record["evaluation"]].curves.setdefault(record["fold"], {})
                while curve and next(reversed(curve)) >= record["step"]:
                    curve.popitem()
                curve[record["step"]] = record
                if "score" in record:
                    job, step = (record["evaluation"], record["fold"]), record["step"]
                    self.readings.append(Reading(*job, step, record["score"], record["metrics"], "stop" in record))
            case "tell":
                evaluation = self._end(record["evaluation"], record["fold"])
                if "stop" in (evaluation.last_step(record["fold"]) or ()):
                    evaluation.stopped_folds.add(record["fold"])
                else:
                    self.readings.append(
                        Reading(evaluation.number, record["fold"], None, record["score"], record["metrics"])
                    )
                if "seconds" in record:
                    evaluation.seconds[record["fold"]] = record["seconds"]
                evaluation.scores[record["fold"]] = record["score"]
                evaluation.metrics[record["fold"]] = record["metrics"]
                self.scored.append((evaluation.number, record["fold"]))
            case "retry":
                retries = self.evaluations[record["evaluation"]].retries
                retries[record["fold"]] = retries.get(record["fold"], 0) + 1
            case "fail":
                self._end(record["evaluation"], record["fold"]).errors[record["fold"]] = record["error"]
                self.failed.add(record["evaluation"])
            case "reopen":
                for number in record["evaluations"]:
                    self._reopen(self.evaluations[number])

    def _add(self, move: ParticleMove) -> Evaluation:
        self.evaluations.append(evaluation := Evaluation(len(self.evaluations), **move))
        self.latest[evaluation.particle] = evaluation
        if evaluation.revives is not None:
            self.revived[evaluation.revives] = evaluation.number
        return evaluation

    def _give(self, evaluation: Evaluation, scores: dict[int, float], metrics: dict[int, Metrics]) -> None:
        evaluation.scores, evaluation.given_folds = scores, tuple(scores)
        evaluation.metrics = {fold: metrics.get(fold, {}) for fold in scores}
        for jobs in (self.asked, self.scored, self.ended):
            jobs += [(evaluation.number, fold) for fold in scores]
        self.readings += [
            Reading(evaluation.number, fold, None, scores[fold], evaluation.metrics[fold]) for fold in scores
        ]
        self.given_evaluations += 1
        self.given_folds += len(scores)

    def _start(self, number: int, record: MoveRecord | AskRecord) -> None:
        self.evaluations[number].pending.add(fold := record["fold"])
        self.in_flight[number, fold] = None
        self.asked.append((number, fold))
        self.memo.update(record.get("memo", {}))

    def _reopen(self, evaluation: Evaluation) -> None:
        for fold in evaluation.errors:
            evaluation.pending.add(fold)
            self.in_flight[evaluation.number, fold] = None
        evaluation.errors.clear()
        self.failed.remove(evaluation.number)
        self.reopened.add(evaluation.number)

    def _end(self, number: int, fold: int) -> Evaluation:
        del self.in_flight[number, fold]
        self.ended.append((number, fold))
        self.evaluations[number].pending.remove(fold)
        return self.evaluations[number]


class Cause(TypedDict):
    message: str  # the exception without its traceback
    error: str  # the first such error, whole
    evaluations: int


def commonest_causes(evaluations: Iterable[Evaluation]) -> list[Cause]:
    errors: dict[str, list[str]] = defaultdict(list)
    for evaluation in evaluations:
        if evaluation.failed:
            error = next(iter(evaluation.errors.values())).strip()
            errors[cause_of(error)].append(error)
    by_count = sorted(errors.values(), key=len, reverse=True)
    return [Cause(message=message_of(each[0]), error=each[0], evaluations=len(each)) for each in by_count]


def cause_of(error: str) -> str:
    """The same for errors that differ only in their tracebacks and numbers."""
    return _NUMBER.sub("0", message_of(error.strip()))


def message_of(error: str) -> str:
    frames = _LAST_FRAME.match(error)
    return error[frames.end() :] if frames else error
