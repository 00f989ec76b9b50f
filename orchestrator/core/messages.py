"""What passes between the driver and a worker."""

from dataclasses import dataclass, field
from typing import Self

from flocktune.orchestrator.core.records import Json, Metrics
from flocktune.trainer.jobs import Checkpoint, Outcome


@dataclass(frozen=True)
class Assignment:
    """A job as a worker gets it. Fold None is a final training, scored on the test part."""

    key: str
    params: Json
    fold: int | None
    seed: int
    checkpoint: bytes | None = None


@dataclass(frozen=True)
class StepReport:
    """The intermediate metrics of a job that goes on."""

    key: str
    step: int
    metrics: Metrics


JobEvent = Outcome | Checkpoint | StepReport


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
    stops: list[str] = field(default_factory=list)  # the keys of jobs that should end early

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
