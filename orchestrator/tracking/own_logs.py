"""Adds what the user's own code logged, and the winner's folder, to their evaluations' runs."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from flocktune.orchestrator.core.messages import JobName
from flocktune.orchestrator.core.records import Json, LoggedRecord
from flocktune.orchestrator.storage.logged_batches import artifacts_of, name_for_param, read_batch
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.contents import evaluation_params, own_metric_key, own_prefix
from flocktune.orchestrator.tracking.runs import as_texts
from flocktune.orchestrator.tracking.writer import RunWriter, log_in_batches
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.privacy import holds_known_credential
from flocktune.trainer.files.trees import fetch_file, files_under, remove_tree

WINNER_ARTIFACT = "winner"
_BATCHES_TAG, _FOLDER_TAG, _WITHHELD_TAG = "flocktune.logged_batches", "flocktune.winner_folder", "flocktune.withheld"
_LONGEST_SCANNED_FILE = 4 << 20
_BEAT_SECONDS = 0.2


class OwnLogs:
    def __init__(self, folder: RunFolder, state: SearchState, on_progress: Callable[[], object]) -> None:
        self._folder, self._state, self._on_progress = folder, state, on_progress
        self._sent: dict[str, int] = {}  # by run, how many batches

    def send(self, writer: RunWriter) -> None:
        """Sending a batch again adds nothing. One that is refused holds up no other run's."""
        errors = []
        for number, records in self._state.logged.items():
            if number is not None and self._sent.get(run := writer.run_id(number)) != len(records):
                try:
                    self._send_to_run(writer.client, run, number, records)
                except Exception as error:
                    errors.append(error)
                    if getattr(error, "error_code", None) != "INVALID_PARAMETER_VALUE":
                        break
        if errors:
            raise errors[0]

    def attach_winner(self, writer: RunWriter) -> None:
        assert self._state.winner_folder
        client, run = writer.client, writer.run_id(self._state.winner)
        if client.get_run(run).data.tags.get(_FOLDER_TAG) != (version := str(self._state.winner_folder["time"])):
            self._upload(client, run, self._folder.winner, f"{WINNER_ARTIFACT}/")
            client.set_tag(run, _FOLDER_TAG, version, synchronous=True)

    def _send_to_run(self, client: MlflowClient, run: str, number: int, records: list[LoggedRecord]) -> None:
        stored, ours = client.get_run(run).data, evaluation_params(self._state.history.evaluations[number])
        known, sent = dict(stored.params), int(stored.tags.get(_BATCHES_TAG, 0))
        for count, record in enumerate(records[sent:], sent + 1):
            place = self._folder.path, record["job"], record["batch"]
            batch, prefix = read_batch(*place), own_prefix(self._state, JobName.of(record["job"]))
            params = []
            for key, value in as_texts({prefix + name: each for name, each in batch["params"].items()}).items():
                if key in ours and _is_same(value, ours[key]):
                    continue
                known[key := name_for_param(f"logged/{key}" if key in ours else key, value, known)] = value
                params.append(Param(key, value))
            tags = {prefix + name: each for name, each in batch["tags"].items() if not name.startswith("flocktune.")}
            keys = {each[0]: own_metric_key(self._state, prefix, each[0]) for each in batch["metrics"]}
            log_in_batches(
                client,
                run,
                [Metric(keys[name], value, time, step) for name, value, time, step in batch["metrics"]],
                params,
                [RunTag(*each) for each in as_texts(tags).items()],
            )
            self._on_progress()
            if batch["datasets"]:
                client.log_inputs(run, list(map(_as_input, batch["datasets"])))
            self._upload(client, run, artifacts_of(*place), prefix)
            client.set_tag(run, _BATCHES_TAG, count, synchronous=True)
            remove_tree(artifacts_of(*place))  # or every job's model would be stored twice
        self._sent[run] = len(records)

    def _upload(self, client: MlflowClient, run: str, folder: Location, prefix: str) -> None:
        withheld = []
        for name, file in files_under(folder).items():
            parent = str(PurePosixPath(prefix + name).parent)
            with self._beating(), _on_disk(file) as path:
                if path.stat().st_size <= _LONGEST_SCANNED_FILE and holds_known_credential(path):
                    withheld.append(prefix + name)
                else:
                    client.log_artifact(run, path, None if parent == "." else parent)
        if withheld:
            earlier = client.get_run(run).data.tags.get(_WITHHELD_TAG, "").split(", ")
            names = ", ".join(filter(None, dict.fromkeys(earlier + withheld)))
            client.set_tag(run, _WITHHELD_TAG, as_texts({"names": names})["names"], synchronous=True)

    @contextmanager
    def _beating(self) -> Iterator[None]:
        """A closing driver waits while there is progress, and a large file takes long. A stalled request times out."""

        def beat() -> None:
            while not done.wait(_BEAT_SECONDS):
                self._on_progress()

        done = threading.Event()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


@contextmanager
def _on_disk(file: Location) -> Iterator[Path]:
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as scratch:
        fetch_file(file, path := Path(scratch) / file.name)
        yield path


def _is_same(logged: str, ours: str) -> bool:
    """However each is spelt: 1e-05 is 0.00001, and True is true."""
    with suppress(ValueError):
        return float(logged) == float(ours)
    return logged.lower() == ours.lower()


def _as_input(logged: Json) -> DatasetInput:
    fields = ("name", "digest", "source_type", "source", "schema", "profile")
    tags = [InputTag(each["key"], each["value"]) for each in logged.get("tags", ())]
    return DatasetInput(Dataset(*map(logged["dataset"].get, fields)), tags)
