"""Every fold of a search as one table."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from flocktune.orchestrator.config.changes import flatten
from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.trainer.files.durable import write_durably
from flocktune.trainer.files.locations import location
from flocktune.trainer.spreadsheets import as_text_cell

_COLUMNS = ("stage", "evaluation", "particle", "iteration", "progress", "fold", "score", "error")


def export_folds(run_dir: str | Path, destination: str | Path) -> int:
    """Write a row for each training to a .csv or .parquet file, and return how many there are."""
    path = location(destination)
    suffix = Path(path.name).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"{path}: the name must end in .csv or .parquet")
    rows = list(_rows(RunFolder(run_dir).read()[0]))
    names = dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)])
    table = pa.table({name: _column([row.get(name) for row in rows], suffix == ".csv") for name in names})
    content = pa.BufferOutputStream()
    (pyarrow.csv.write_csv if suffix == ".csv" else pyarrow.parquet.write_table)(table, content)
    try:
        write_durably(path, content.getvalue().to_pybytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return len(rows)


def _rows(state: SearchState) -> Iterator[dict[str, Any]]:
    for number, fold in sorted(state.history.ended):
        each = state.history.evaluations[number]
        result = {"score": each.scores.get(fold), "error": each.errors.get(fold), "metrics": each.metrics.get(fold)}
        yield _row(state, "search", {"evaluation": number, "fold": fold, **result})
    for folds in state.confirmations.values():
        yield from (_row(state, "confirm", folds[fold]) for fold in sorted(folds))
    yield from (_row(state, "test", result) for result in state.tests.values())
    yield from (_row(state, "retest", result) | {"repeat": result["repeat"]} for result in state.retests.values())


def _row(state: SearchState, stage: str, result: dict[str, Any]) -> dict[str, Any]:
    row = {"stage": stage, **{key: result.get(key) for key in ("evaluation", "fold", "score", "error")}}
    if result["evaluation"] is None:
        params = (state.defaults or {})["params"]
    else:
        evaluation = state.history.evaluations[result["evaluation"]]
        params = evaluation.params
        row |= {"particle": evaluation.particle, "iteration": evaluation.iteration}
        row["progress"] = state.progress_of(evaluation)
    return row | flatten(params, "params.") | flatten(result.get("metrics") or {}, "metrics.")


def _column(values: list[Any], for_spreadsheets: bool) -> pa.Array:
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} or kinds == {bool}:
        return pa.array(values)
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    if for_spreadsheets:
        texts = [text and as_text_cell(text) for text in texts]
    return pa.array(texts, pa.string())
