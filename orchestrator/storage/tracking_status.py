"""`mlflow.json`: where a search is mirrored, and whether the mirror is up to date."""

import json
from contextlib import suppress
from typing import TypedDict, Unpack

from flocktune.orchestrator.core.redaction import redact_uris
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.output import write_durably


class TrackingStatus(TypedDict, total=False):
    """A status that was read has every key. A change has those that it sets."""

    tracking_uri: str | None  # without its credentials
    default_store: bool
    experiment_id: str | None
    run_id: str | None
    model_uri: str | None
    searches_page: str | None
    up_to_date: bool
    error: str | None


UNKNOWN_STATUS: TrackingStatus = {
    "tracking_uri": None,
    "default_store": True,
    "experiment_id": None,
    "run_id": None,
    "model_uri": None,
    "searches_page": None,
    "up_to_date": False,
    "error": None,
}


def read_tracking_status(path: Location) -> TrackingStatus:
    try:
        stored: TrackingStatus = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return UNKNOWN_STATUS.copy()  # only a cache: the next mirror writes it again
    return UNKNOWN_STATUS | stored


def is_mirrored(folder: RunFolder, tracking_uri: str) -> bool:
    status = read_tracking_status(folder.tracking_status)
    return status["up_to_date"] and status["tracking_uri"] == redact_uris(tracking_uri)


def write_tracking_status(path: Location, **changes: Unpack[TrackingStatus]) -> None:
    with suppress(OSError):  # a full disk, or an outage of S3, is the journal's to report
        before = read_tracking_status(path)
        if (status := before | changes) != before:
            write_durably(path, json.dumps(status, indent=2).encode())
