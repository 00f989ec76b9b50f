"""`flocktune init`: writes a commented config that fits a feature table."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from flocktune.orchestrator.config.binding import default_spec
from flocktune.orchestrator.config.fitting import Fit, fit_table
from flocktune.orchestrator.config.keys import SCHEMA_FILE
from flocktune.orchestrator.config.loading import build_config
from flocktune.orchestrator.config.schema import DEFAULT_EVALUATIONS, MAX_NAME
from flocktune.orchestrator.config.yaml_text import parse_yaml
from flocktune.trainer.data.columns import shorten
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location, absolute
from flocktune.trainer.settings import DEFAULT_FOLDS, DataSettings, ModelSettings, TrainingSettings


@dataclass(frozen=True)
class Starter:
    path: Path
    findings: list[str]  # what was found in the table, and chosen


def init_config(
    table: str | Path,
    out: str | Path = "search.yaml",
    *,
    label: str | None = None,
    group: str | None = "auto",
    split: str | None = "auto",
    modalities: Sequence[str] | None = None,
    trusted: Sequence[str] = (),
) -> Starter:
    """Write a config for the table to `out`, which must be new. Raises InputError, also for an ambiguous column.

    `group` and `split` are a column, None for none, or auto to look for one. `trusted` is as `data.trusted`.
    """
    try:
        place, path = absolute(table), absolute(out)
        if not isinstance(path, Path):
            raise InputError(f"{out}: a config is a file on this machine")
        if path.exists():
            raise InputError(f"{out}: is there already, and is left as it is; name a new file with --out")
        chosen = tuple(dict.fromkeys(modalities or ())) or None
        fit = fit_table(DataSettings(str(place), chosen, label or "", group, split, trusted=tuple(trusted)))
    except ValueError as error:
        raise InputError(str(error)) from None
    text = _config_text(fit, place.stem[:MAX_NAME], _named_from(path.parent, place))
    build_config(parse_yaml(text, str(out)), {}, str(out), path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{out}: can't be written: {error.strerror}") from None
    return Starter(path, [*_findings(fit), *fit.dataset.notes])


def _findings(fit: Fit) -> list[str]:
    described, data = fit.dataset.describe(), fit.data
    sizes = ", ".join(f"{size['rows']:,} {part}" for part, size in described["parts"].items())
    shapes = (f"{each.name!r} ({'frames of ' * each.sequence}{each.features})" for each in fit.dataset.shapes)
    findings = [
        f"Modalities: {', '.join(shapes)}",
        f"Classes, from {data.label!r}: {shorten(described['classes'])}",
        f"Rows, {f'as {data.split!r} splits them' if data.split else 'split by the seed'}: {sizes}",
        f"No value of {data.group!r} is on both sides of a split."
        if data.group
        else "No groups: one speaker can be on both sides of a split, which flatters the scores.",
    ]
    if fit.folds < DEFAULT_FOLDS:
        findings.append(f"The groups and the rarest class allow only {fit.folds} folds.")
    return findings + fit.notes


def _config_text(fit: Fit, name: str, table: str) -> str:
    data, modalities, training = fit.data, fit.dataset.modalities, TrainingSettings()
    spec = default_spec(ModelSettings(), training, fit.dataset.shapes)
    slowest, fastest = spec["learning_rate"]["loguniform"]
    weights = f"  weights: {{simplex: {_list(modalities)}}}  # they sum to 1\n" if len(modalities) > 1 else ""
    parts = (
        f"split: {_text(data.split)}  # says which rows are for"
        if data.split
        else f"split: null  # no column gives the parts\n  parts: {list(data.parts)}  # the shares for"
    )
    trusted = f"  trusted: {_list(data.trusted)}  # features, though they look like the label\n" if data.trusted else ""
    findings = "\n".join(f"# {line}" for line in _findings(fit))
    return f"""\
# yaml-language-server: $schema={SCHEMA_FILE.as_uri()}
# The line above lets an editor check this file and describe each setting. `flocktune schema` prints that schema.
#
{findings}

name: {_text(name)}  # the MLflow experiment
seed: 0

data:
  table: {_text(table)}  # a relative path starts at this file
  modalities: {_list(data.modalities or ())}  # in each pair, the earlier attends to the later
{trusted}\
  label: {_text(data.label)}
  group: {_text(data.group) if data.group else "null"}  # the speakers; null for no groups
  {parts} training, validation and test

# The untuned defaults, with which the winner is compared.
model:
  name: {ModelSettings.name}
  width: {fit.width}  # a rule of thumb for these rows and features; the paper's is {ModelSettings.width}
training:
  max_epochs: {training.max_epochs}
  patience: {training.patience}  # epochs without a lower held-out loss
  batch_size: {training.batch_size}

# What is searched: any model or training setting, also as {{integer: [1, 4]}} or {{choice: [16, 32]}}.
space:
{weights}\
  learning_rate: {{loguniform: [{slowest:.1e}, {fastest:.1e}]}}
  dropout: {{uniform: {spec["dropout"]["uniform"]}}}

search:
  folds: {fit.folds}
  max_evaluations: {DEFAULT_EVALUATIONS}  # `flocktune resume` can extend it
  # max_time: 90m
"""


def _named_from(folder: Path, table: Location) -> str:
    """Relative if the table lies under the config's folder, so that the two can be moved together."""
    if isinstance(table, Path) and table.is_relative_to(folder):
        relative = str(table.relative_to(folder))
        if not relative.startswith("~") and ":" not in relative:  # or it would be read as a home folder or a URI
            return relative
    return str(table)


def _list(names: Iterable[str]) -> str:
    return f"[{', '.join(map(_text, names))}]"


def _text(value: str) -> str:
    """A YAML scalar that reads back as this text, whatever it holds."""
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and parse_yaml(value, value) == value:
        return value
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_style, yaml.width = '"', 1 << 30  # type: ignore[assignment]
    yaml.dump(value, stream)
    return stream.getvalue().rstrip("\n")
