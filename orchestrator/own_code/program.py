"""What the runner asks of a user's function or command, and what it hears back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flocktune.orchestrator.core.records import Json, Metrics

MAX_METRICS = 200


@dataclass(frozen=True)
class Start:
    key: str
    params: Json
    fold: int
    seed: int
    directory: Path
    step: int
    needed: tuple[str, ...] = ()  # besides the score: the further objectives and the constrained metrics


@dataclass(frozen=True)
class Report:
    metrics: Metrics
    checkpoint: bool


@dataclass(frozen=True)
class End:
    returned: Metrics = field(default_factory=dict)
    unscored: str = ""  # why it fails, if neither `returned` nor a report has the metric
    error: str | None = None
    crashed: bool = False  # whether the error is its process's death


class Program(ABC):
    """Runs one job at a time."""

    device: str
    secrets: tuple[str, ...] = ()  # the credentials that only its process has loaded

    def load(self) -> None:  # noqa: B027
        """Get ready for a job. An error here is the worker's, and no job's."""

    @abstractmethod
    def start(self, job: Start) -> None: ...

    @abstractmethod
    def listen(self, seconds: float) -> Report | End | None:
        """After a report with a checkpoint, the job's folder stays as it is until the `answer`."""

    @abstractmethod
    def answer(self, goes_on: bool) -> None:
        """Each report gets one. A job that doesn't go on still ends with an `End`."""

    @abstractmethod
    def abort(self, cause: str) -> str:
        """End the job at once. Returns its error: the `cause`, with what shows where the job was."""


def numbers_in(values: Mapping[Any, Any], *first: str) -> Metrics:
    """Python's, NumPy's and torch's scalars as floats, these names `first`. Anything else is passed over."""
    numbers: Metrics = {}
    for name in [*(each for each in first if each in values), *values]:
        if len(numbers) < MAX_METRICS and (number := _as_float(values[name])) is not None:
            numbers.setdefault(str(name).encode(errors="replace").decode(), number)
    return numbers


def _as_float(value: Any) -> float | None:
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.detach() if hasattr(value, "requires_grad") else value)
    except Exception:
        return None
