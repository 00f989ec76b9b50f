"""The JSON Schema as it is shipped. Reading it needs no pydantic, so `schema` and completion answer at once."""

import json
from pathlib import Path
from typing import Any

SCHEMA_FILE = Path(__file__).absolute().with_name("flocktune.schema.json")


def described_keys() -> dict[str, dict[str, Any]]:
    """Each key that `--set` takes, such as search.folds, with its part of the schema."""
    keys: dict[str, dict[str, Any]] = {}
    for name, entry in json.loads(SCHEMA_FILE.read_bytes())["properties"].items():
        keys |= {f"{name}.{key}": each for key, each in entry.get("properties", {}).items()} or {name: entry}
    return keys
