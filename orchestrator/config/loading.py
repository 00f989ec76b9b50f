"""From a YAML file and `--set` overrides to a checked config."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from flocktune.orchestrator.config.schema import Config, RowSettings
from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.redaction import redact
from flocktune.orchestrator.tracking.location import anchored
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import absolute
from flocktune.trainer.settings import is_own_model, model_preset

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 50_000
_PATHS = (("data", "table"), ("objective", "directory"), ("search", "warm_start"))


def load_config(path: Path, overrides: Mapping[str, Any]) -> Config:
    return build_config(read_values(path), overrides, str(path), path.absolute().parent)


def read_values(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a config is a YAML file of at most {MAX_BYTES // 1024} KiB")
    values = _parse_yaml(content, str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected YAML settings such as `data:` or `objective:`")
    return {"name": path.stem, **values}


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise InputError(f"--set {redact(assignment)}: expected key=value, such as search.max_evaluations=500")
        overrides[key.strip()] = _parse_yaml(value, f"--set {key}")
    return overrides


def build_config(values: Mapping[str, Any], overrides: Mapping[str, Any], source: str, folder: Path) -> Config:
    merged = merge_values(values, overrides, folder)
    try:
        return validate_config(merged)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def merge_values(values: Mapping[str, Any], overrides: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Relative paths in `values` start at `folder`, and those in `overrides` at the working directory."""
    merged = deepcopy(dict(values))
    if isinstance(merged.get("objective"), dict):
        merged["objective"].setdefault("directory", ".")
    _anchor_paths(merged, folder)
    for key, value in overrides.items():
        *parents, last = key.split(".", 1) if key.startswith(("space.model.", "space.training.")) else key.split(".")
        section = merged
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise InputError(f"--set {key}: {parent} is a single value, not a section")
        section[last] = deepcopy(value)
    _anchor_paths(merged, Path.cwd())
    # A section with nothing under it is null in YAML.
    return {key: value for key, value in merged.items() if value is not None}


def validate_config(values: Mapping[str, Any]) -> Config:
    """The model's preset fills in what `values` leave out. Raises ValueError, naming the field and the cause."""
    try:
        # Through JSON, where strict mode takes text for a path and a mapping for a dataclass, but not "5" for 5.
        return Config.model_validate_json(json.dumps(_with_preset(values), default=str))
    except ValidationError as error:
        raise ValueError(redact(_explain(error))) from None


def _with_preset(values: Mapping[str, Any]) -> dict[str, Any]:
    filled, model = dict(values), values.get("model")
    if isinstance(model, dict) and isinstance(model.get("name"), str):
        for section, preset in model_preset(model["name"]).items():
            if preset and isinstance(given := values.get(section, {}), dict):
                filled[section] = preset | given
    return filled


def _parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        # YAML 1.2, in which 1e-4 is a number and a repeated key is an error.
        values = YAML(typ="safe", pure=True).load(content)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(redact(f"{source}{line}: not valid YAML: {error.problem}")) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source}: not YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{source}: nested more than {MAX_DEPTH} deep") from None
    _check_size(values, source)
    return values


def _check_size(values: Any, source: str) -> None:
    """Aliases let a few lines stand for billions of values, so count them before anything copies them."""
    unvisited, count = [(values, 0)], 0
    while unvisited:
        value, depth = unvisited.pop()
        children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
        count += len(children)
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"{source}: nested more than {MAX_DEPTH} deep, or more than {MAX_VALUES:,} values")
        if isinstance(value, dict) and not all(isinstance(key, str | int | float) for key in value):
            raise InputError(f"{source}: keys must be plain text, got {list(value)}")
        unvisited.extend((child, depth + 1) for child in children)


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    for name, key in _PATHS:
        section = values.get(name)
        if isinstance(section, dict) and isinstance(section.get(key), str | Path):
            try:
                section[key] = str(absolute(section[key], folder))
            except DataError as error:
                raise InputError(f"{name}.{key}: {error}") from None
    tracking = values.get("tracking")
    if isinstance(tracking, dict) and isinstance(tracking.get("uri"), str):
        tracking["uri"] = anchored(tracking["uri"], folder)
    experiment = values.get("experiment")
    rows = experiment.get("models") if isinstance(experiment, dict) else None
    if isinstance(rows, list):
        # A bare name stands for a row of that model. The row keeps it as it is, while the model's gets anchored.
        rows[:] = [{"name": row, "model": {"name": row}} if isinstance(row, str) else row for row in rows]
    for owner in (values, *(rows if isinstance(rows, list) else ())):
        if isinstance(owner, dict) and isinstance(model := owner.get("model"), dict):
            _anchor_own_model(model, folder)


def _anchor_own_model(model: dict[str, Any], folder: Path) -> None:
    if isinstance(name := model.get("name"), str) and is_own_model(name):
        file, _, class_name = name.rpartition(":")
        if file.endswith(".py"):
            model["name"] = f"{folder / Path(file).expanduser()}:{class_name}"


def _explain(error: ValidationError) -> str:
    unknown_kinds = ("extra_forbidden", "unexpected_keyword_argument")
    # A misspelt key is often the cause of the other complaints.
    problem = min(error.errors(), key=lambda each: each["type"] not in unknown_kinds)
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] in unknown_kinds:
        return f"{field}: unknown key; {_suggest(field)}"
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
    elif problem["type"] == "missing":
        message = "missing"
    else:
        message = f"{problem['msg'].replace('Input should', 'should')}, got {str(problem['input'])[:80]!r}"
    return f"{field}: {message}" if field else message


def _suggest(field: str) -> str:
    schema = Config.model_json_schema()
    known = list(schema["properties"])
    for name, entry in schema["properties"].items():
        if reference := entry.get("anyOf", [entry])[0].get("$ref"):
            known += [f"{name}.{key}" for key in schema["$defs"][reference.rpartition("/")[2]]["properties"]]
    section, _, key = field.rpartition(".")
    if section.startswith("experiment.models."):
        known += [f"{section}.{name}" for name in RowSettings.model_fields]
    siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
    misplaced = [each for each in known if each.rpartition(".")[2] == key]
    near = misplaced or get_close_matches(key.lower(), siblings, n=1)
    return f"did you mean {near[0]}?" if near else f"expected one of {', '.join(siblings)}"
