"""What the final trainings predicted for the test part, and the truth to hold it against."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from flocktune.orchestrator.core.records import Candidate
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import resolver_of
from flocktune.orchestrator.storage.state import SearchState
from flocktune.trainer.errors import DataError
from flocktune.trainer.jobs import truth_of_test_part

if TYPE_CHECKING:
    from flocktune.trainer.data.prepared import Dataset

Arrays = dict[str, NDArray[Any]]


class UnavailableError(Exception):
    """Why a part of the report can't be made, as a clause."""


class StoredTests:
    """Of a search that has tested its winner. Raises UnavailableError for what is gone.

    Trainings of version 0.1 stored probabilities alone, so for those the rest comes from the table.
    """

    def __init__(self, folder: RunFolder, state: SearchState) -> None:
        assert state.dataset and state.winner is not None
        self.state = state
        self._folder, self._described = folder, state.dataset
        self._files: dict[tuple[Candidate, int], Arrays] = {}

    def scored_repeats(self, candidate: Candidate) -> list[int]:
        return sorted(repeat for repeat, each in self.state.tests_of(candidate).items() if "error" not in each)

    def probabilities(self, candidate: Candidate, repeat: int = 0) -> NDArray[Any]:
        return self._file(candidate, repeat)["probabilities"]

    def truth(self) -> Arrays:
        """The test rows' `labels`, and their `speakers` if the table has groups."""
        stored = self._holding("labels", self.state.winner)
        return stored[0] if stored else truth_of_test_part(self._dataset)

    def importances(self, candidate: Candidate) -> list[NDArray[Any]]:
        """For each seed, the fall in accuracy when each modality is shuffled."""
        if stored := self._holding("importance", candidate):
            return [each["importance"] for each in stored]
        dataset = self._dataset
        from flocktune.trainer.cohort.results import modality_importance  # only for this does a report load torch
        from flocktune.trainer.saved_model import SavedModel

        try:
            model = SavedModel.load(self._folder.model(candidate), resolver=resolver_of(self._folder))
            return [modality_importance(model, dataset)]
        except DataError as error:
            raise UnavailableError(str(error)) from None

    def _holding(self, name: str, candidate: Candidate) -> list[Arrays]:
        return [file for repeat in self.scored_repeats(candidate) if name in (file := self._file(candidate, repeat))]

    def _file(self, candidate: Candidate, repeat: int) -> Arrays:
        if (candidate, repeat) not in self._files:
            path = self._folder.predictions(candidate, repeat)
            try:
                self._files[candidate, repeat] = load(path.read_bytes())
            except (FileNotFoundError, SafetensorError):
                raise UnavailableError(f"{path} is missing or damaged") from None
        return self._files[candidate, repeat]

    @cached_property
    def _dataset(self) -> "Dataset":
        from flocktune.orchestrator.config.schema import Config

        config = Config.from_stored(self.state.config)
        assert config.data
        need = "this search stored no test labels, and"
        try:
            dataset = config.dataset(resolver_of(self._folder), self._described)
        except DataError as error:
            raise UnavailableError(f"{need} its table can't be read ({error})") from None
        if not dataset.is_as(self._described):
            raise UnavailableError(f"{need} its table, {config.data.table}, has changed since")
        return dataset
