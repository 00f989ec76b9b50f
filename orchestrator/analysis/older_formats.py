"""Works out what release 0.1 didn't store of its final trainings. That takes the table or torch, so storage can't."""

from functools import cached_property

from flocktune.orchestrator.analysis.stored_tests import Arrays, StoredTests, UnavailableError
from flocktune.orchestrator.core.records import Comparison, ModelKey
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import resolver_of
from flocktune.orchestrator.storage.state import SearchState
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.errors import DataError
from flocktune.trainer.jobs import truth_of_test_part


def comparison_of(folder: RunFolder, state: SearchState) -> Comparison | None:
    """None without a test part, and until the search has finished: an earlier look says nothing of the next winner."""
    if not (state.finished and state.dataset):
        return None
    return state.comparison or CompletedTests(folder, state).compare()


class CompletedTests(StoredTests):
    """Where the trainings stored probabilities alone, labels and importances come from the table."""

    def _files_with(self, name: str, candidate: ModelKey) -> list[Arrays]:
        if stored := super()._files_with(name, candidate):
            return stored
        table = self._table
        if name == "labels":
            return [truth_of_test_part(table)]
        from flocktune.trainer.cohort.results import modality_importance  # only for this does a report load torch
        from flocktune.trainer.saved_model import SavedModel

        try:
            model = SavedModel.load(self._folder.model(candidate), resolver=resolver_of(self._folder))
            return [{"importance": modality_importance(model, table)}]
        except DataError as error:
            raise UnavailableError(str(error)) from None

    @cached_property
    def _table(self) -> Dataset:
        from flocktune.orchestrator.config.schema import Config  # workers load this module, and no pydantic

        config, need = Config.from_stored(self.state.config), "this search stored no test labels, and"
        assert config.data
        try:
            table = config.dataset(resolver_of(self._folder), self.dataset)
        except DataError as error:
            raise UnavailableError(f"{need} its table can't be read ({error})") from None
        if not table.is_as(self.dataset):
            raise UnavailableError(f"{need} its table, {config.data.table}, has changed since")
        return table
