"""`mlflow.json`: where a search is mirrored, and whether the mirror is up to date."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from flocktune.orchestrator.storage.durable import write_durably

_UNKNOWN = {
    "tracking_uri": None,
    "default_store": True,
    "experiment_id": None,
    "run_id": None,
    "up_to_date": False,
    "error": None,
}


def read_tracking_status(path: Path) -> dict[str, Any]:
    try:
        return _UNKNOWN | json.loads(path.read_bytes())  # type: ignore[no-any-return]
    except (OSError, ValueError):
        return dict(_UNKNOWN)  # only a cache: the next mirror writes it again


def write_tracking_status(path: Path, **changes: Any) -> None:
    before = read_tracking_status(path)
    if (status := before | changes) != before:
        with suppress(OSError):  # a full disk is the journal's to report
            write_durably(path, json.dumps(status, indent=2).encode())
