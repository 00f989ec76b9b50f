"""What the MLflow calls of a user's code logged, on its way from a worker to the mirror: `logged/KEY/BATCH.json`."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TypedDict

from flocktune.orchestrator.core.records import Json
from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.storage.run_files import RunFiles
from flocktune.trainer.files.credentials import is_secret_name
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.output import write_durably
from flocktune.trainer.files.trees import files_under


class Batch(TypedDict):
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int, int]]  # key, value, milliseconds and step
    datasets: list[Json]  # as MLflow's REST API has them


def empty_batch() -> Batch:
    return {"params": {}, "tags": {}, "metrics": [], "datasets": []}


def numbered_names(name: str) -> Iterator[str]:
    """`name`, `name_2`, `name_3` and so on."""
    return (f"{name}_{number}" if number > 1 else name for number in count(1))


def name_for_param(name: str, value: str, known: Mapping[str, str]) -> str:
    """MLflow's parameters can't change, so another value, as of a second fit or a second try, gets another name."""
    return next(each for each in numbered_names(name) if known.get(each, value) == value)


def store_batch(files: RunFiles, key: str, batch: Batch, artifacts: Path | None, secrets: Sequence[str]) -> str | None:
    """Returns its name, or None if there is nothing to store."""

    def blanked(name: str, text: str) -> str:
        return "***" if is_secret_name(name) else redact(text, secrets)

    found = files_under(artifacts) if artifacts else {}
    if not (found or any(batch.values())):
        return None
    name = uuid.uuid4().hex[:12]
    for relative, path in found.items():
        assert isinstance(path, Path)
        files.put(path, artifacts_of(files.root, key, name) / relative)
    for texts in (batch["params"], batch["tags"]):
        texts |= {each: blanked(each, text) for each, text in texts.items()}
    for each in batch["datasets"]:
        each["dataset"] = {field: blanked(field, text) for field, text in each["dataset"].items()}
        each["tags"] = [tag | {"value": blanked(tag["key"], tag["value"])} for tag in each.get("tags", ())]
    files.call(write_durably, _file(files.root, key, name), json.dumps(batch).encode())
    return name


def read_batch(root: Location, key: str, name: str) -> Batch:
    batch: Batch = json.loads(_file(root, key, name).read_bytes())
    return batch


def artifacts_of(root: Location, key: str, name: str) -> Location:
    return root / "logged" / key / name


def _file(root: Location, key: str, name: str) -> Location:
    return root / "logged" / key / f"{name}.json"
