"""What a kind of task must provide: its checks on the driver, its runner on a worker, and its finishing step."""

import faulthandler
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.goal_texts import no_winner_message
from flocktune.orchestrator.analysis.series import scored_evaluations
from flocktune.orchestrator.core.history import commonest_causes
from flocktune.orchestrator.core.messages import Assignment, JobEvent
from flocktune.orchestrator.core.records import Candidate, Json, Objective, PreparedRecord
from flocktune.orchestrator.core.study import Study, derive_seed
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_files import RunFiles
from flocktune.search_spaces import Params
from flocktune.trainer.data.description import DatasetDescription
from flocktune.trainer.errors import SearchError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.jobs import Outcome
from flocktune.trainer.user_code.resolver import Resolver

if TYPE_CHECKING:
    from flocktune.orchestrator.config.schema import Config

_CONFIRM_STREAM = 1
_MOST_ROUNDS = 3  # of finalists, under one driver; they come on top of the budget
_STDERR = 2


class Runner(ABC):
    """Trains a worker's jobs, in one thread. Each job that is added ends in exactly one `Outcome`."""

    capacity: int  # the jobs that it trains together
    device: str
    longest_step = 0.0  # seconds, for a runner whose `advance` returns in the middle of a step

    @property
    @abstractmethod
    def held(self) -> int:
        """The jobs whose outcome it has yet to give."""

    @abstractmethod
    def add(self, assignment: Assignment) -> None: ...

    @abstractmethod
    def advance(self) -> Sequence[JobEvent]:
        """Work for one epoch or call, which is what `search.job_timeout` limits."""

    def advance_within(self, timeout: float) -> Sequence[JobEvent]:
        # This watchdog needs no GIL, so it also ends a worker that hangs inside a C library, and logs where.
        faulthandler.dump_traceback_later(timeout, exit=True, file=_STDERR)
        try:
            return self.advance()
        finally:
            faulthandler.cancel_dump_traceback_later()

    def take_verdict(self, key: str, goes_on: bool) -> None:  # noqa: B027
        """The answer to a `StepReport`, which may come after its job has ended."""

    def close(self) -> None:  # noqa: B027
        """End whatever it has started. A worker may die without this call."""


@dataclass(frozen=True)
class WorkerContext:
    shape: WorkerShape
    resolver: Resolver  # knows this node's copies of the user's code
    fetch_table: Callable[[Path, Location, str], Path]  # from the driver's path, the origin and the fingerprint
    run_files: RunFiles | None = None  # None where it is only checked that the runner starts


RunnerFactory = Callable[[WorkerContext], Runner]  # sent to the workers, so it must pickle


@dataclass(frozen=True)
class Preparation:
    record: PreparedRecord
    make_runner: RunnerFactory
    defaults_for: Callable[[Params], Params] = lambda point: {}  # the untuned values of what a point leaves out


class Finishing(ABC):
    """Picks the winner once the study is done. It works from the journal, so it resumes at any point."""

    def __init__(self, config: Config, recorder: Recorder, study: Study) -> None:
        self._config, self._recorder, self._state, self._study = config, recorder, recorder.state, study
        self._rounds = 0
        self.done = False

    @abstractmethod
    def next_job(self, in_flight: Container[str]) -> Assignment | None:
        """A training that has neither a result nor its key `in_flight`. Once none is left, it is `done`."""

    @abstractmethod
    def record(self, outcome: Outcome) -> None: ...

    def tidy(self, in_flight: Collection[str]) -> None:  # noqa: B027
        """Called now and then during the search, to delete what no winner can need."""

    def _fresh_seed(self, run: int) -> int:
        """Every candidate gets the same seeds, so that they are compared in pairs."""
        return derive_seed(self._config.seed, 0, run, _CONFIRM_STREAM)

    def _finalists(self) -> list[int]:
        if self._state.finalists is None:
            self._choose_finalists()
        assert self._state.finalists
        return self._state.finalists

    def _eligible(self, candidates: Sequence[Candidate]) -> list[int]:
        """Those that the objectives and the constraints allow to win."""
        numbers = [each for each in candidates if each is not None]
        if self._state.goals.is_plain:
            return numbers
        allowed = {each.number for each in Standing(self._state).contenders}
        allowed |= set(self._finalists()) - self._state.refuted
        return [each for each in numbers if each in allowed]

    def _replace_refuted_finalists(self) -> bool:
        """Once their runs have ended. If they all broke a constraint in them, the next best take their place."""
        if not self._state.refuted.issuperset(self._finalists()):
            return False
        self._choose_finalists()
        return True

    def _choose_finalists(self) -> None:
        state, count = self._state, self._config.search.finalists
        chosen = [] if state.goals.is_plain else Standing(state).contenders[:count]
        if not state.goals.constraints:
            chosen = chosen or self._study.ranking(count)
        if not chosen and (causes := commonest_causes(state.history.evaluations)) and not scored_evaluations(state):
            raise SearchError(
                f"every evaluation failed, {causes[0]['evaluations']} of them with:\n{causes[0]['error']}"
            )
        if not chosen or self._rounds == _MOST_ROUNDS:
            self._set_winner_aside()
            raise SearchError(no_winner_message(Standing(state)))
        self._rounds += 1
        self._recorder.append({"kind": "finalists", "evaluations": [each.number for each in chosen]})

    def _set_winner_aside(self) -> None:
        """That of before a resume moved the bounds."""
        if self._state.winner_folder:
            self._recorder.append({"kind": "winner_folder", "evaluation": None})
        self._recorder.commit()
        self._recorder.folder.set_winner_aside()


class Task(ABC):
    """Making one reads no file."""

    input_name: ClassVar[str]  # what `doctor` calls the thing that a worker loads
    finishing: ClassVar[type[Finishing]]

    def __init__(self, config: Config, resolver: Resolver) -> None:
        self.config, self.resolver = config, resolver
        self.tracking_uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")  # a driver knows better

    @classmethod
    @abstractmethod
    def is_named_by(cls, config: Config) -> bool: ...

    def settle_config(self) -> None:  # noqa: B027
        """Fill in what `config` leaves to the user's code. Raises ValueError."""

    @abstractmethod
    def prepare(self, earlier: PreparedRecord | None, like: DatasetDescription | None) -> Preparation:
        """Check the inputs, and raise ValueError for one that is wrong.

        On a resume they must match the `earlier` record. A row of an experiment reads its table `like` the others.
        """

    @property
    @abstractmethod
    def runs_user_code(self) -> bool:
        """If so, the user may have mended what made an evaluation fail."""

    @abstractmethod
    def code_files(self) -> list[Path]:
        """The user's files that the config names."""

    def code_folders(self) -> list[Path]:
        """What a worker must have of the user's code."""
        return list(dict.fromkeys(file.parent for file in self.code_files()))

    def names_in_config(self) -> str:
        """Text that may name further files in those folders."""
        return json.dumps(self.config.space, ensure_ascii=False)

    def table(self) -> Location | None:
        """The data that a submission takes along."""
        return None

    def check_for_submission(self) -> None:  # noqa: B027
        """Raise ValueError for what is wrong. This runs no code, since its libraries may be on the cluster alone."""


def prepared_record(space: Json, objective: Objective) -> PreparedRecord:
    """Of a task without a dataset, defaults or a model."""
    return {
        "kind": "prepared",
        "space": space,
        "points": [],
        "objective": objective,
        "keeps_model": False,
        "dataset": None,
        "defaults": None,
        "majority_baseline": {},
        "from_preset": [],
        "notes": [],
    }
