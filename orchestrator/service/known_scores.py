"""`search.history`: the scores of an earlier search, from its run folder, a sheet or Optuna's storage."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from flocktune.orchestrator.analysis.tables import counted
from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.core.records import KnownScore, PreparedRecord
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.search_spaces import Choice, Integer, Params, Simplex, Space
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.corpora.sheets import Row, read_rows
from flocktune.trainer.data.columns import column_key
from flocktune.trainer.files.locations import local_path, location

MAX_SCORES = 20_000
_PREFIXES = ("params.", "params_", "config/")  # as in `flocktune export`, and in Optuna's and Tune's data frames
# By column, what marks a row as a finished training. The others were pruned, failed, or aren't of the search itself.
_USABLE = {"stage": ("search", "history"), "state": ("complete",)}
_A_NUMBER = object()  # stands for the entry of one weight of a simplex


def read_history(config: Config, prepared: PreparedRecord) -> tuple[list[KnownScore], str]:
    """The scores that lie in this search's space, and a note that counts them. Raises ValueError if none does."""
    source, space = str(config.search.history), space_from_spec(prepared["space"])
    if (folder := RunFolder(source)).header.exists():
        found = _of_run_folder(folder, config, prepared)
    elif prepared["dataset"]:
        raise ValueError(f"{source} is no run folder, and only that shows which rows its scores came from")
    elif not (path := local_path(location(source))).is_file():
        raise ValueError(f"{source} is neither a run folder nor a file")
    else:
        read = _of_optuna if _optuna_storage(path) else _of_sheet
        found = read(path, config, prepared, space)
    usable, causes = list[KnownScore](), []
    for known in islice(found, MAX_SCORES + 1):
        try:
            space.encode_whole(known["params"])
            usable.append(known)
        except ValueError as error:
            causes.append(str(error))
    if len(usable) + len(causes) > MAX_SCORES:
        raise ValueError(f"{source} has over {MAX_SCORES:,} scores, which is the limit")
    if not usable:
        lack = f"score in this search's space. Of its first, {causes[0]}" if causes else "finished training"
        raise ValueError(f"{source} has no {lack}")
    outside = f" Outside the space, and left out: {len(causes):,}, the first since {causes[0]}." if causes else ""
    return usable, f"search.history gives {counted(len(usable), 'score')}.{outside}"


def _of_run_folder(folder: RunFolder, config: Config, prepared: PreparedRecord) -> Iterator[KnownScore]:
    state = folder.read()[0]
    if state.prepared is None:
        return

    def meaning(config: Config, prepared: PreparedRecord) -> dict[str, Any]:
        """What a score depends on, besides its parameters and the user's code."""
        dataset, stored = prepared["dataset"], config.stored()
        data = dataset and {key: dict(dataset)[key] for key in ("fingerprint", "split_fingerprint", "modalities")}
        objective = {key: dict(prepared["objective"])[key] for key in ("metric", "mode")}
        settings = {"model": stored["model"], "training": stored["training"]} if dataset else {}
        return flatten({"objective": objective, "search.folds": config.search.folds, "data": data, **settings})

    theirs, ours = meaning(Config.from_stored(state.config), state.prepared), meaning(config, prepared)
    if differing := [key for key in {**ours, **theirs} if theirs.get(key) != ours.get(key)]:
        raise ValueError(
            f"{folder.path} has another {differing[0]} ({theirs.get(differing[0])!r}, not {ours.get(differing[0])!r}), "
            "so its scores mean something else; search.warm_start takes its best points alone"
        )
    for evaluation in state.history.evaluations:
        if not evaluation.failed:
            for fold, score in evaluation.scores.items():
                yield {"params": evaluation.params, "fold": fold, "score": score}


def _optuna_storage(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(16)
    return "sqlite" if start.startswith(b"SQLite format 3") else "journal" if start.startswith(b'{"op_code"') else None


def _of_optuna(path: Path, config: Config, prepared: PreparedRecord, space: Space) -> Iterator[KnownScore]:
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend
    except ImportError:
        raise ValueError(f"reading {path} needs Optuna: pip install optuna") from None
    _require_one_fold(config, f"{path} has one score for each trial")
    try:
        storage: optuna.storages.BaseStorage
        if _optuna_storage(path) == "sqlite":
            storage = optuna.storages.RDBStorage(
                f"sqlite:///{path.as_uri()}?mode=ro&uri=true", skip_table_creation=True
            )
        else:
            storage = optuna.storages.JournalStorage(JournalFileBackend(str(path)))
        names = optuna.get_all_study_names(storage)
    except Exception as error:  # SQLAlchemy's, Optuna's or the JSON parser's
        raise ValueError(f"{path} can't be read as Optuna's storage: {str(error).splitlines()[0]}") from None
    if (name := config.search.history_study or (names[0] if len(names) == 1 else None)) not in names:
        raise ValueError(f"{path} holds the studies {names}; name one of them with search.history_study")
    study, mode = optuna.load_study(study_name=name, storage=storage), prepared["objective"]["mode"]
    if (directions := [each.name.lower() for each in study.directions]) != [f"{mode}imize"]:
        raise ValueError(
            f"the study {name!r} of {path} is to {' and '.join(directions)}, and this search to {mode}imize"
        )
    for trial in study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE]):
        if trial.value is not None and math.isfinite(trial.value):
            yield {"params": _as_params(trial.params, space), "fold": 0, "score": trial.value}


def _of_sheet(path: Path, config: Config, prepared: PreparedRecord, space: Space) -> Iterator[KnownScore]:
    metric = column_key(prepared["objective"]["metric"])
    for row in _rows_with_a_score(path, [metric, "score", "value"]):
        if any(column in row.cells and row.text(column).casefold() not in kinds for column, kinds in _USABLE.items()):
            continue
        column = next(each for each in (metric, "score", "value") if each in row.cells)
        if (score := row.number(column)) is None or not math.isfinite(score):
            continue
        if "fold" not in row.cells:
            _require_one_fold(config, f"{path} has no column 'fold'")
        if (fold := row.number("fold") or 0) not in range(config.search.folds):
            raise row.error("fold", f"is {fold:g}, and this search's folds are 0 to {config.search.folds - 1}")
        yield {"params": _as_params(_values_of(row, space), space), "fold": int(fold), "score": score}


def _rows_with_a_score(path: Path, columns: list[str]) -> list[Row]:
    """The header is the first line with one of these columns."""
    errors = []
    for column in dict.fromkeys(columns):
        try:
            return list(islice(read_rows(path, [column]), 10 * MAX_SCORES))
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _values_of(row: Row, space: Space) -> Params:
    """By the entries' names. A column that is marked as a parameter and is none of them keeps its own."""
    unread = {key for key in row.cells if key.startswith(_PREFIXES)}

    def column_of(name: str) -> str | None:
        spellings = (
            column_key(prefix + each) for prefix in (*_PREFIXES, "") for each in (name, name.replace(".", "/"))
        )
        unread.discard(column := next((each for each in spellings if each in row.cells), None))
        return column

    def value_of(name: str, entry: Any) -> Iterator[Any]:
        """Nothing if the row has none."""
        if isinstance(entry, Simplex | dict):
            keys = entry.names if isinstance(entry, Simplex) else entry
            parts = {key: each for key in keys for each in value_of(f"{name}.{key}", _part(entry, key))}
            yield from [parts] * bool(parts)
        elif (column := column_of(name)) is None:
            return
        elif isinstance(entry, Choice) or (name not in space.parameters and entry is not _A_NUMBER):
            options = entry.options if isinstance(entry, Choice) else [entry]
            written = [option for option in options if _is_written(option, row, column)]
            yield from written[:1] or [row.text(column)] * (not row.is_blank(column))
        elif (number := row.number(column)) is not None:
            yield int(number) if isinstance(entry, Integer) and number.is_integer() else number

    values = {name: value for name, entry in space.entries.items() for value in value_of(name, entry)}
    return values | {row.header[column]: row.text(column) for column in sorted(unread) if not row.is_blank(column)}


def _part(entry: Simplex | dict[str, Any], key: str) -> Any:
    return _A_NUMBER if isinstance(entry, Simplex) else entry[key]


def _is_written(option: Any, row: Row, column: str) -> bool:
    if isinstance(option, str):
        return option == row.text(column)
    if option is None:
        return row.is_blank(column)
    with suppress(ValueError):
        if isinstance(option, int | float) and not isinstance(option, bool):
            return row.number(column) == option
        return bool(json.loads(row.text(column).lower() if isinstance(option, bool) else row.text(column)) == option)
    return False


def _as_params(values: Params, space: Space) -> Params:
    """As a job of the space would get them. Anything that doesn't fit stays in, for `encode_whole` to name."""
    try:
        params = space.params_with(values)
    except ValueError:
        return values
    fixed = {name: entry for name, entry in space.entries.items() if name not in space.parameters}
    others = {name: value for name, value in values.items() if name not in space.parameters}
    return params | {name: value for name, value in others.items() if name not in fixed or fixed[name] != value}


def _require_one_fold(config: Config, cause: str) -> None:
    if config.search.folds > 1:
        raise ValueError(f"{cause}, and this search has {config.search.folds} folds; set search.folds to 1")
