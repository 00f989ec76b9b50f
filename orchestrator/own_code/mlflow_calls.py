"""Answers the calls of MLflow's REST API that a training makes, and collects what they log."""

import math
import re
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from flocktune.orchestrator.core.records import Json
from flocktune.orchestrator.storage.logged_batches import Batch, empty_batch, name_for_param, numbered_names

_EXPERIMENT = "2147483647"  # whichever one the code names; no real one has this id
_KEPT_SYSTEM_TAGS = ("mlflow.note.content", "mlflow.autologging", "mlflow.loggedArtifacts", "mlflow.loggedImages")
_WITHOUT_EFFECT = (
    "runs/outputs",
    "runs/log-model",
    "runs/delete-tag",
    "runs/delete",
    "experiments/set-experiment-tag",
    "registered-models/alias",
    "registered-models/set-tag",
    "model-versions/set-tag",
)


@dataclass
class _Run:
    info: Json
    prefix: str  # of its keys and its artifacts: empty, unless it is nested
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, list[Json]] = field(default_factory=dict)

    def described(self) -> Json:
        latest = [each[-1] for each in self.metrics.values()]
        data = {"params": _pairs(self.params), "tags": _pairs(self.tags), "metrics": latest}
        return {"info": self.info, "data": data}


class JobCalls:
    """All the runs that a job starts become one."""

    def __init__(self, artifacts: Path) -> None:
        self.artifacts = artifacts
        self._lock = threading.Lock()
        self._batch = empty_batch()
        self._runs: dict[str, _Run] = {}
        self._models: dict[str, Json] = {}
        self._params: dict[str, str] = {}
        self._experiment = "Default"

    def take_batch(self, is_last: bool) -> Batch:
        """What was logged since the last call. After a job's last, the next job begins."""
        with self._lock:
            batch, self._batch = self._batch, empty_batch()
            if is_last:
                self._runs, self._models, self._params = {}, {}, {}
        return batch

    def answer(self, method: str, endpoint: str, fields: Json) -> Json | None:
        """None for a call that is about something else than this job."""
        with self._lock:
            if endpoint in _WITHOUT_EFFECT and method != "GET":
                return {}
            match endpoint.split("/"):
                case ["experiments", action]:
                    return self._about_experiments(action, fields)
                case ["runs", action]:
                    return self._about_runs(action, fields)
                case ["logged-models", *rest]:
                    return self._about_models(method, rest, fields)
                case ["metrics", "get-history"] if run := self._runs.get(fields.get("run_id", "")):
                    return {"metrics": list(run.metrics.get(fields["metric_key"], ()))}
                case ["registered-models" | "model-versions", "create"]:
                    # Each job would add a version, whose files are gone when the job ends.
                    self._batch["tags"]["not_registered"] = fields["name"]
                    model = {"name": fields["name"]}
                    return {"registered_model": model, "model_version": model | {"version": "0", "status": "READY"}}
        return None

    def _about_experiments(self, action: str, fields: Json) -> Json | None:
        if action not in ("create", "get", "get-by-name"):
            return None
        self._experiment = fields.get("experiment_name") or fields.get("name") or self._experiment
        found = {"experiment_id": _EXPERIMENT, "name": self._experiment, "lifecycle_stage": "active"}
        return {"experiment_id": _EXPERIMENT, "experiment": found | {"artifact_location": self.artifacts.as_uri()}}

    def _about_runs(self, action: str, fields: Json) -> Json | None:
        if action == "create":
            return {"run": self._create_run(uuid.uuid4().hex, fields).described()}
        if action == "search":
            if _EXPERIMENT in fields.get("experiment_ids", ()):
                raise ValueError("a flocktune job can't search runs; use MlflowClient(URI)")
            return None
        id = fields.get("run_id") or fields["run_uuid"]
        if action == "get":
            return {"run": self._runs[id].described()} if id in self._runs else None
        run = self._runs.get(id) or self._create_run(id, {})  # the code may have kept it from an earlier job
        match action:
            case "update":
                run.info |= {name: fields[name] for name in ("status", "end_time", "run_name") if name in fields}
                return {"run_info": run.info}
            case "log-batch" | "log-inputs":
                self._log(run, fields)
            case "log-metric" | "log-parameter" | "set-tag":
                self._log(run, {{"log-metric": "metrics", "log-parameter": "params"}.get(action, "tags"): [fields]})
            case _:
                return None
        return {}

    def _create_run(self, id: str, fields: Json) -> _Run:
        tags = _by_key(fields.get("tags", ()))
        name, prefix = fields.get("run_name") or tags.get("mlflow.runName") or "run", ""
        if parent := self._runs.get(tags.get("mlflow.parentRunId", "")):
            prefix = _unused(parent.prefix + _as_folder(name), {each.prefix[:-1] for each in self._runs.values()}) + "/"
        info = {"run_id": id, "run_uuid": id, "run_name": name, "experiment_id": _EXPERIMENT, "status": "RUNNING"}
        info |= {"start_time": fields.get("start_time", 0), "lifecycle_stage": "active"}
        self._runs[id] = run = _Run(info | {"artifact_uri": (self.artifacts / prefix).as_uri()}, prefix)
        self._log(run, {"tags": _pairs(tags | {"mlflow.runName": name})})
        return run

    def _log(self, run: _Run, fields: Json) -> None:
        batch = self._batch
        for key, value in _by_key(fields.get("params", ())).items():
            run.params[key] = value
            name = name_for_param(run.prefix + key, value, self._params)
            self._params[name] = batch["params"][name] = value
        for key, value in _by_key(fields.get("tags", ())).items():
            run.tags[key] = value
            if not key.startswith("mlflow.") or (key in _KEPT_SYSTEM_TAGS and not run.prefix):
                batch["tags"][run.prefix + key] = value
        for each in fields.get("metrics", ()):
            key, time, step = each["key"], int(each["timestamp"]), int(each.get("step", 0))
            point = {"key": key, "value": each["value"], "timestamp": time, "step": step}
            run.metrics.setdefault(key, []).append(point)
            if math.isfinite(number := float(each["value"])):
                batch["metrics"].append((run.prefix + key, number, time, step))
        batch["datasets"] += fields.get("datasets", ())

    def _about_models(self, method: str, path: list[str], fields: Json) -> Json | None:
        """A logged model becomes a folder of the run's artifacts."""
        if not path:
            run, id = self._runs.get(fields.get("source_run_id", "")), f"m-{uuid.uuid4().hex}"
            folder = self.artifacts / (run.prefix if run else "") / _as_folder(fields.get("name") or "model")
            uri = _unused(folder.as_uri(), {each["info"]["artifact_uri"] for each in self._models.values()})
            info: Json = {key: fields[key] for key in ("name", "model_type", "source_run_id", "tags") if key in fields}
            info |= {"model_id": id, "experiment_id": _EXPERIMENT, "artifact_uri": uri}
            self._models[id] = {"info": info | {"status": "LOGGED_MODEL_PENDING"}, "data": {}}
            return {"model": self._models[id]}
        if path == ["search"]:
            if _EXPERIMENT not in fields.get("experiment_ids", ()):
                return None
            asked = fields.get("filter", "")
            found = [each for each in self._models.values() if "name" not in asked or each["info"]["name"] in asked]
            return {"models": found[::-1]}
        if not (model := self._models.get(path[0])):
            return None if method == "GET" else {}
        model["info"]["status"] = fields.get("status", model["info"]["status"])
        return {"model": model}


def _by_key(pairs: list[Json]) -> dict[str, str]:
    return {each["key"]: str(each.get("value", "")) for each in pairs}


def _pairs(values: dict[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _as_folder(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:100]


def _unused(name: str, taken: set[str]) -> str:
    return next(each for each in numbered_names(name) if each not in taken)
