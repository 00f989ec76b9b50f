"""A config's dotted keys: which there are, and which a resume may change. This loads no pydantic until it must."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flocktune.orchestrator.config.goal_settings import CONSTRAINT_KEYS, require_same_metrics
from flocktune.trainer.errors import InputError

SCHEMA_FILE = Path(__file__).absolute().with_name("flocktune.schema.json")
# None of these changes what a score means. A table in a new place is held to the old one's fingerprint.
RESUMABLE_KEYS = (
    "search.max_evaluations",
    "search.max_folds",
    "search.max_time",
    "search.patience",
    "search.max_in_flight",
    "search.retries",
    "search.job_timeout",
    "search.checkpoint_every",
    "cluster.",
    "tracking.",
    "data.table",
    "objective.directory",
    *CONSTRAINT_KEYS,
)
FOLDS_KEY = "search.folds"  # in `from_preset` until the function has been loaded, since it may take no fold
WORK_KEYS = ("search.", "data.", *CONSTRAINT_KEYS)  # a change to these gives a finished search more to do


def described_keys() -> dict[str, dict[str, Any]]:
    """Each key that `--set` takes, such as search.folds, with its part of the schema."""
    keys: dict[str, dict[str, Any]] = {}
    for name, entry in json.loads(SCHEMA_FILE.read_bytes())["properties"].items():
        keys |= {f"{name}.{key}": each for key, each in entry.get("properties", {}).items()} or {name: entry}
    return keys


def may_change_on_resume(key: str) -> bool:
    """Of a search or of an experiment."""
    return key.startswith((*RESUMABLE_KEYS, "experiment.repeats"))


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def allowed_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The keys that differ. Raises InputError if any would make old and new scores incomparable."""
    from flocktune.orchestrator.config.schema import Config  # `status` needs this module, and no pydantic

    # Read again, so that settings which didn't exist when `before` was stored have their defaults.
    old, new = flatten(Config.from_stored(before).stored()), flatten(after)
    # A search keeps the `from_preset` that it was prepared with.
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key) and key != "from_preset"]
    if refused := [key for key in changed if not key.startswith(RESUMABLE_KEYS)]:
        differences = "; ".join(f"{key} was {old.get(key)!r} and would be {new.get(key)!r}" for key in refused)
        raise InputError(
            f"{differences}. A resume can change the budget, a search's space, the cluster and the tracking URI; "
            "for anything else start a new search, with search.warm_start naming this one"
        )
    require_same_metrics(before, after)
    return changed
