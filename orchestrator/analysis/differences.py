"""Each row's difference from the first, from the predictions that the winners left in their run folders."""

from collections.abc import Sequence

from safetensors.numpy import load

from flocktune.orchestrator.analysis.intervals import PairedComparison, Probabilities, ScoredRows
from flocktune.orchestrator.storage.experiment_folder import Difference, ExperimentFolder, Row
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.errors import SearchError
from flocktune.trainer.jobs import TEST_PROBABILITIES_FILE


def differences_from_first(
    folder: ExperimentFolder, rows: Sequence[Row], datasets: Sequence[Dataset]
) -> dict[str, dict[str, Difference]]:
    """By row name, for the rows that finished every repeat. `datasets` are the repeats' splits."""
    predictions = {row.name: _predictions(folder, row, datasets) for row in rows}
    if (reference := predictions.pop(rows[0].name)) is None:
        return {}
    tested = [
        ScoredRows(
            each.labels[each.split.test], each.split.test if each.groups is None else each.groups[each.split.test]
        )
        for each in datasets
    ]
    comparison = PairedComparison(tested, reference)
    return {name: comparison.differences(each) for name, each in predictions.items() if each is not None}


def _predictions(folder: ExperimentFolder, row: Row, datasets: Sequence[Dataset]) -> list[Probabilities] | None:
    predictions: list[Probabilities] = []
    for repeat, dataset in enumerate(datasets):
        search = folder.search(row, repeat)
        if not search.header.exists() or not (state := search.read()[0]).finished:
            return None
        assert state.dataset
        if not dataset.is_as(state.dataset):
            raise SearchError(f"{dataset.path} changed while the experiment ran: {search.path} saw other rows")
        predictions.append(load((search.winner / TEST_PROBABILITIES_FILE).read_bytes())["probabilities"])
    return predictions
