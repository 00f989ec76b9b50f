"""Reads a sheet of earlier scores, as a person, `flocktune export`, Optuna or Tune wrote it."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.core.goals import Goals
from flocktune.search_spaces import Choice, Integer, Parameter, Params, Simplex, Space
from flocktune.trainer.corpora.sheets import Row, read_rows
from flocktune.trainer.data.columns import column_key

_PREFIXES = ("params.", "params_", "config/")
_FOLD_COLUMN = "config/fold"
_UNFINISHED = ("pruned", "fail", "failed", "running", "waiting")


def finished_rows(path: Path, goals: Goals, space: Space, most: int) -> Iterator[tuple[Row, dict[str, float | None]]]:
    """Those of a search's own finished trainings, with their scores and the other metrics that are needed."""
    metric, *further = goals.names
    columns = [*_columns_of(metric, goals), "score", "value"]
    for row in _rows_under_a_header(path, columns, most):
        if columns[0] not in row.cells and any(key.startswith("metrics.") for key in row.cells):
            raise ValueError(f"{path} has no column metrics.{metric}, so its scores are of another metric")
        of_the_finishing_step = {"stage", "evaluation"} <= row.cells.keys() and row.text("stage") not in (
            "search",
            "history",
        )
        unfinished = "state" not in space.entries and row.text("state").casefold() in _UNFINISHED
        unfinished |= "stage" in row.cells and row.text("progress") == "stopped"
        if not (of_the_finishing_step or unfinished):
            score = row.number(next(each for each in columns if each in row.cells))
            if score is not None and math.isfinite(score):
                found = ((name, each) for name in further for each in reversed(_columns_of(name, goals)))
                yield row, {name: row.number(each) for name, each in found if each in row.cells} | {metric: score}


def _columns_of(metric: str, goals: Goals) -> list[str]:
    """The likeliest first. Optuna's data frame numbers its objectives, unless they were given names."""
    names = [f"metrics.{metric}", metric]
    if not goals.is_plain:
        places = [place for place, name in enumerate(goals.objectives) if name == metric]
        names += [*(f"values_{each}" for each in (metric, *places)), f"user_attrs_{metric}"]
    return list(map(column_key, names))


def _rows_under_a_header(path: Path, columns: list[str], most: int) -> list[Row]:
    """The header is the first line with one of these columns."""
    errors = {}
    for column in dict.fromkeys(columns):
        try:
            return list(islice(read_rows(path, [column]), most))
        except ValueError as error:
            errors[column] = error
    raise errors[columns[1]]


def values_in_row(row: Row, space: Space) -> Params:
    """By the entries' names. A column that is marked as a parameter and is none of them keeps its own."""
    reader = _Cells(row)
    values = {name: value for name, entry in space.entries.items() for value in reader.value_of(name, entry)}
    return values | {row.header[column]: row.text(column) for column in sorted(reader.unread) if row.text(column)}


class _Cells:
    def __init__(self, row: Row) -> None:
        self._row = row
        self.unread = {key for key in row.cells if key.startswith(_PREFIXES)} - {_FOLD_COLUMN}

    def value_of(self, name: str, entry: Any) -> list[Any]:
        """A list of one, or of none if the row has no such value."""
        if isinstance(entry, Simplex):
            weights = {key: each for key in entry.names for each in self._number(f"{name}.{key}")}
            return [weights] * bool(weights)
        if isinstance(entry, Parameter) and not isinstance(entry, Choice):
            return [
                int(each) if isinstance(entry, Integer) and each.is_integer() else each for each in self._number(name)
            ]
        return self._option(name, entry.options if isinstance(entry, Choice) else [entry])

    def _column(self, name: str) -> str | None:
        spellings = (
            column_key(prefix + each) for prefix in (*_PREFIXES, "") for each in (name, name.replace(".", "/"))
        )
        if column := next((each for each in spellings if each in self._row.cells), None):
            self.unread.discard(column)
        return column

    def _number(self, name: str) -> list[float]:
        number = self._row.number(column) if (column := self._column(name)) else None
        return [] if number is None else [number]

    def _option(self, name: str, options: Sequence[Any]) -> list[Any]:
        """A dict has a column for each of its keys. What is no option is given as its text."""
        row, spread = self._row, [flatten({name: option}) for option in options]
        columns = {key: column for each in spread for key in each if (column := self._column(key))}
        if not columns:
            return []
        for is_written in (_is_spelt, _could_be_meant):
            fitting = [
                option
                for option, parts in zip(options, spread, strict=True)
                if parts.keys() <= columns.keys()
                and all(is_written(parts.get(key), row, column) for key, column in columns.items())
            ]
            if len(fitting) > 1:
                raise row.error(next(iter(columns.values())), f"could be any of the options {fitting}")
            if fitting:
                return fitting
        texts = [row.text(column) for column in columns.values() if not row.is_blank(column)]
        return [", ".join(texts)] * bool(texts)


def _is_spelt(option: Any, row: Row, column: str) -> bool:
    return row.text(column) == (option if isinstance(option, str) else "" if option is None else json.dumps(option))


def _could_be_meant(option: Any, row: Row, column: str) -> bool:
    if option is None:
        return row.is_blank(column)
    if isinstance(option, bool):
        return row.text(column).casefold() == json.dumps(option)
    with suppress(ValueError):
        if isinstance(option, int | float):
            return row.number(column) == option
        return isinstance(option, list | Mapping) and json.loads(row.text(column)) == option
    return False
