"""An MLflow run as plain data, in the keys and texts that MLflow accepts."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from flocktune.orchestrator.core.records import EndState

# A run is found again by these two: the id of its folder, whatever kind that is, and a child run's number.
SEARCH_TAG, EVALUATION_TAG = "flocktune.search", "flocktune.evaluation"
REVISION_TAG = "flocktune.revision"
BEST_PREFIX = "best."  # of the tags with the best setting's parameters
ERROR_TAG = "flocktune.error"  # the one tag that is deleted from a run whose contents no longer have it
PARENT_TAG, DESCRIPTION_TAG = "mlflow.parentRunId", "mlflow.note.content"
RUN_STATUS: dict[EndState, str] = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
_LONGEST_KEY, _LONGEST_VALUE = 200, 5000
_ESCAPE_OR_LINK = re.compile(r"\\(.)|(:(?=\S)|@|(?<=www)\.)", re.I)

# Key, value, time and step. The time is the journal's, so MLflow stores a point once, however often it is sent.
MetricPoint = tuple[str, float, float, int]


@dataclass
class RunContents:
    """What a run should hold."""

    name: str
    started: float
    ended: float | None = None
    status: str = "RUNNING"
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: list[MetricPoint] = field(default_factory=list)

    def add_tags(self, values: Mapping[str, object]) -> None:
        self.tags |= as_texts({key: value for key, value in values.items() if value is not None})

    def add_metrics(self, prefix: str, values: Mapping[str, float | None], time: float, step: int = 0) -> None:
        self.metrics += [
            (as_key(prefix + name), value, time, step)
            for name, value in values.items()
            if value is not None and math.isfinite(value)
        ]

    def revision(self) -> str:
        return checksum(repr(self))


@dataclass
class StoredRun:
    """What MLflow is known to hold."""

    id: str
    status: str
    tags: dict[str, str]
    ended: int | None = None  # in milliseconds
    params: set[str] = field(default_factory=set)  # their keys
    metrics: set[MetricPoint] = field(default_factory=set)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def as_texts(values: Mapping[str, object]) -> dict[str, str]:
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    # A long text keeps its end, as that is where a traceback names its error.
    return {as_key(key): text[-_LONGEST_VALUE:].encode(errors="replace").decode() for key, text in texts.items()}


def as_key(name: str) -> str:
    """A name that has to change gets a checksum, so that two names can't become one key."""
    key = re.sub(r"[^\w.\- /]|\.\.|^[./]|/(?=[./]|$)", "_", name)[:_LONGEST_KEY]
    return key if key == name and key else f"{key}_{checksum(name)}"


def as_description(markdown: str) -> str:
    """MLflow's Markdown ignores the backslash before `<`, and makes links of addresses, so both become entities."""
    return _ESCAPE_OR_LINK.sub(lambda found: f"&#{ord(found[1] or found[2])};", markdown)
