"""What passes between the driver and a worker."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from flocktune.orchestrator.core.records import Candidate, Json, Metrics
from flocktune.trainer.jobs import Checkpoint, Failed, Outcome


class JobName(NamedTuple):
    """What the key of a search's job, or of a finishing job of the user's code, is made of."""

    stage: str  # search, finish for a run with a fresh seed, or keep for one that only makes the winner's folder
    candidate: Candidate
    number: int  # the fold, or where there is only one, the seed

    @property
    def key(self) -> str:
        return f"{self.stage}-{'defaults' if self.candidate is None else self.candidate}-{self.number}"

    @classmethod
    def of(cls, key: str) -> Self:
        stage, candidate, number = key.split("-")
        return cls(stage, None if candidate == "defaults" else int(candidate), int(number))


@dataclass(frozen=True)
class Assignment:
    """A job as a worker gets it. Fold None is a final training, scored on the test part."""

    key: str
    params: Json
    fold: int | None
    seed: int
    checkpoint: bytes | None = None
    rungs: tuple[int, ...] = ()  # the steps after which it waits to hear whether it goes on
    was_begun: bool = False  # if so, the run folder may have a checkpoint of its folder


@dataclass(frozen=True)
class StepReport:
    """The intermediate metrics of a job that goes on."""

    key: str
    step: int
    metrics: Metrics
    waits: bool = False  # for a verdict
    seconds: float = field(default=0.0, compare=False)  # that the job has trained so far


@dataclass(frozen=True)
class StoredFolder:
    """A job's last files are in the run folder. Its outcome follows."""

    key: str
    attempt: str
    size: int  # in bytes


@dataclass(frozen=True)
class LoggedBatch:
    """More of what a job's own MLflow calls logged is in the run folder."""

    key: str
    batch: str
    metrics: list[str]  # the names that are new in it


@dataclass(frozen=True)
class Crashed(Failed):
    """The job's own process died. It is tried again as if its worker had."""


@dataclass(frozen=True)
class Incomplete(Failed):
    """The job has a score, but lacks a further objective or a constrained metric."""

    retry: bool = False


@dataclass(frozen=True)
class Stopped(Failed):
    """The job has obeyed a stop. The driver had its score already."""

    error: str = "stopped"


JobEvent = Outcome | Checkpoint | StepReport | StoredFolder | LoggedBatch


class _Envelope:
    """Tune keeps a deep copy of every trial's config and results. These aren't copied, so emptying frees them."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


@dataclass(repr=False)
class Dispatch(_Envelope):
    """What one trial brings to a worker."""

    assignments: list[Assignment] = field(default_factory=list)
    timeout: float = 0.0
    workers: int = 1  # of the search
    verdicts: dict[str, bool] = field(default_factory=dict)  # by key, whether a job goes on

    def wait_for_news(self, has_room: bool, quiet_for: float) -> float:
        """How long a worker goes without a report. That is also its chance to get jobs, so with room it asks sooner
        when things have just been happening. Many workers each ask less often, or asking would be all the driver hears.
        """
        shortest, longest = 0.01 * max(2, self.workers), max(1.0, self.workers / 32)
        return min(max(quiet_for / 4, shortest), longest) if has_room else longest


@dataclass(repr=False)
class WorkerReport(_Envelope):
    """What a worker says when its jobs have news, and now and then."""

    events: list[JobEvent]
    held: set[str]  # jobs delivered whose end is not yet reported
    capacity: int  # jobs it can train together; 0 while it is loading
    stalled: float  # seconds for which the present epoch, or call of the objective, has run
    busy: float  # seconds spent working since the last report
    host: str = ""
    device: str | None = None  # what it computes on; None while it is loading
    refusal: str | None = None  # why it can't work at all
    longest_step: float = 0.0  # seconds, if its runner times its own jobs
