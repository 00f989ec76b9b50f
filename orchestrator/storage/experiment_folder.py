"""The folder that holds one experiment: its settings, its rows, and a run folder for each repeat of each row."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from flocktune.orchestrator.core.history import Record
from flocktune.orchestrator.storage.run_folder import ROWS_FOLDER, RunFolder
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.durable import write_durably
from flocktune.trainer.files.locations import Location

FOLLOWER = "flocktune.orchestrator.tracking.experiment_follower"  # the module that mirrors these folders to MLflow
_SEEDS = 2**32


@dataclass(frozen=True)
class Row:
    """What sets one row apart. The split, the budget and the cluster are the experiment's, and so the same for all."""

    name: str
    folder: str
    modalities: list[str]
    model: Record
    training: Record
    space: Record
    points: list[Record]
    from_preset: list[str] = field(default_factory=list)

    def config(self, shared: Record, repeat: int) -> Record:
        """The stored form of one repeat's search. Its seed decides the split."""
        return shared | {
            "seed": (shared["seed"] + repeat) % _SEEDS,
            "data": shared["data"] | {"modalities": self.modalities},
            "model": self.model,
            "training": self.training,
            "space": self.space,
            "from_preset": self.from_preset,
            "search": shared["search"] | {"points": self.points, "warm_start": None},
        }


@dataclass(frozen=True)
class Plan:
    """The first row is the reference, from which the others' differences are taken."""

    rows: list[Row]
    notes: list[str]


class ResultsFolder(RunFolder):
    """Made, locked and versioned as a search's folder is, but it ends in a table."""

    def __init__(self, path: str | Location, header: str) -> None:
        super().__init__(path)
        self.header = self.path / header
        self.markdown = self.path / "results.md"
        self.csv = self.path / "results.csv"


class EvaluationFolder(ResultsFolder):
    """Its header's `config` holds the `summary`, and the `search_run` under which MLflow shows it."""

    def __init__(self, path: str | Location) -> None:
        super().__init__(path, "evaluation.json")


class ExperimentFolder(ResultsFolder):
    """Its header's `config` holds:

    `kind` (compare or ablate), `shared` (the stored config that the rows start from), `experiment` (that section),
    and `given` (`model` and `training` as the user wrote them, before any model's preset filled them in).
    """

    def __init__(self, path: str | Location) -> None:
        super().__init__(path, "experiment.json")
        self._plan = self.path / "plan.json"
        self._ending = self.path / "ending.json"

    def search(self, row: Row, repeat: int) -> RunFolder:
        return RunFolder(self.path / ROWS_FOLDER / f"{row.folder}-{repeat}")

    def change_config(self, config: Record) -> None:
        header = self.read_header()
        self.write_header(header["id"], header["created"], config)

    def read_plan(self) -> Plan | None:
        """None until the inputs have passed their checks."""
        if (stored := _read(self._plan)) is None:
            return None
        try:
            return Plan([Row(**row) for row in stored["rows"]], stored["notes"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{self._plan} is damaged ({error}). Nothing was changed") from None

    def write_plan(self, plan: Plan) -> None:
        _write(self._plan, asdict(plan))

    def read_ending(self) -> Record:
        """How the last driver ended: `state`, `message`, `time` and the rows' `differences`. Empty after a kill."""
        return _read(self._ending) or {}

    def write_ending(self, ending: Record) -> None:
        _write(self._ending, ending)

    def clear_ending(self) -> None:
        for path in (self._ending, self.markdown, self.csv):
            path.unlink(missing_ok=True)


def holds_experiment(path: str | Location) -> bool:
    return ExperimentFolder(path).header.exists()


def first_search_in(path: str | Location) -> Location | None:
    """Of an experiment's folder; all its searches log to one store."""
    folder = ExperimentFolder(path)
    plan = folder.read_plan() if folder.header.exists() else None
    return folder.search(plan.rows[0], 0).path if plan else None


def _write(path: Location, content: Record) -> None:
    write_durably(path, json.dumps(content, indent=2).encode())


def _read(path: Location) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Nothing was changed") from None
