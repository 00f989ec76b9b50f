"""`mlflow.json`: where a search is mirrored, and whether the mirror is up to date."""

import json
from contextlib import suppress
from typing import Any

from flocktune.trainer.files.durable import write_durably
from flocktune.trainer.files.locations import Location

_UNKNOWN = {
    "tracking_uri": None,
    "default_store": True,
    "experiment_id": None,
    "run_id": None,
    "model_uri": None,
    "searches_page": None,
    "up_to_date": False,
    "error": None,
}


def read_tracking_status(path: Location) -> dict[str, Any]:
    try:
        return _UNKNOWN | json.loads(path.read_bytes())  # type: ignore[no-any-return]
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return dict(_UNKNOWN)  # only a cache: the next mirror writes it again


def write_tracking_status(path: Location, **changes: Any) -> None:
    with suppress(OSError):  # a full disk, or an outage of S3, is the journal's to report
        before = read_tracking_status(path)
        if (status := before | changes) != before:
            write_durably(path, json.dumps(status, indent=2).encode())
