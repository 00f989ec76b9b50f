"""What an experiment's folder keeps of its config, and what a resume may change in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flocktune.orchestrator.config.changes import allowed_changes
from flocktune.orchestrator.config.loading import build_config, merge_values, read_values
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.experiments.folder import ExperimentFolder
from flocktune.orchestrator.history import Record


def new_config(kind: str, path: Path, overrides: Mapping[str, Any]) -> tuple[Record, str | None]:
    """The folder's config, and `tracking.uri` with the credentials that the folder must not hold."""
    values = merge_values(read_values(path), overrides, path.absolute().parent)
    config = build_config(values, {}, str(path), Path.cwd())
    if config.data is None:
        raise InputError(f"{path}: objective: {kind} varies the built-in trainer's model, so it needs data.table")
    given = {section: values.get(section, {}) for section in ("model", "training")}
    return {"kind": kind, "given": given, **_stored(config)}, config.tracking.uri


def changed_config(folder: ExperimentFolder, overrides: Mapping[str, Any]) -> tuple[Record, str | None]:
    """As `new_config`, for a resume. Besides what a search's resume may change, it may add repeats."""
    stored = folder.read_header()["config"]
    values = stored["shared"] | {"experiment": stored["experiment"]}
    before, after = (build_config(values, each, str(folder.path), Path.cwd()) for each in ({}, overrides))
    allowed_changes(stored["shared"], after.stored())
    # Fewer repeats would let a user drop the splits whose results they didn't like.
    repeats = after.experiment.repeats
    if repeats < before.experiment.repeats or after.experiment != before.experiment.model_copy(
        update={"repeats": repeats}
    ):
        raise InputError(
            f"{folder.path}: experiment: a resume can only raise experiment.repeats; for anything else start a new one"
        )
    return stored | _stored(after), after.tracking.uri


def _stored(config: Config) -> Record:
    return {"shared": config.stored(), "experiment": config.experiment.model_dump(mode="json")}
