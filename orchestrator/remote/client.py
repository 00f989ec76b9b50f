"""A cluster as seen from another machine: `submit`, `jobs`, `logs`, `status`, `stop` and `doctor`."""

import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from flocktune.cluster.jobs import ENDED, JobsApi, RayJob
from flocktune.orchestrator.config.uris import ON_CLUSTER
from flocktune.orchestrator.core.records import Json
from flocktune.orchestrator.core.redaction import redact, redact_uris
from flocktune.orchestrator.remote.order import ANSWER_MARK, Order
from flocktune.trainer.errors import InputError, JobsError
from flocktune.trainer.files.locations import absolute

ADDRESS_VARIABLE = "FLOCKTUNE_ADDRESS"
_KIND, _RUN_DIR = "flocktune.kind", "flocktune.run_dir"
_STATES = {
    "PENDING": "running",
    "RUNNING": "running",
    "STOPPED": "interrupted",
    "SUCCEEDED": "finished",
    "FAILED": "failed",
}
_RESOLVED_BY_HEAD = (ON_CLUSTER, "~")
_ANSWER_SECONDS = {"locate": 120.0, "status": 120.0, "doctor": 1800.0}
_STOP_SECONDS = 60.0


class Cluster:
    """A Ray cluster, by its dashboard's address. A `target` is a job's id, or a run folder for its latest job."""

    def __init__(self, address: str | None = None) -> None:
        if not (address := address or os.environ.get(ADDRESS_VARIABLE)):
            raise InputError(f"name the cluster with --address http://HEAD:8265, or in {ADDRESS_VARIABLE}")
        self._api = JobsApi(address)
        self._places: dict[str, str] = {}

    def submit(
        self,
        config: str | Path,
        run_dir: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
        kind: Literal["search", "compare", "ablate"] = "search",
    ) -> Json:
        """Check the config here and start it there. If `run_dir` holds this search already, it is continued."""
        from flocktune.orchestrator.remote.bundle import build_bundle

        bundle = build_bundle(kind, Path(config), overrides or {})
        id = _new_id(bundle.name)
        folder = _as_the_cluster_names_it(run_dir) if run_dir else ON_CLUSTER + id
        order = Order(kind, folder, config=bundle.config, shipped=bundle.shipped)
        return self._start(id, order, bundle.files) | {"notes": bundle.notes}

    def resubmit(self, run_dir: str | Path, overrides: Mapping[str, Any] | None = None) -> Json:
        """Continue or extend a search or an experiment, with the code and the table that its run folder keeps."""
        from flocktune.orchestrator.config.keys import may_change_on_resume
        from flocktune.orchestrator.config.loading import build_config, merge_values

        if refused := [key for key in overrides or {} if not may_change_on_resume(key)]:
            raise InputError(
                f"--set {refused[0]}: a resume can change only the budget, the cluster and the tracking URI"
            )
        values = merge_values({}, overrides or {}, Path.cwd())  # for paths that start at this working directory
        without_code = {section: each for section, each in values.items() if section != "objective"}
        build_config({"name": "any", "data": {"table": "any"}} | without_code, {}, "--set", Path.cwd())
        changes = {key: _sendable(values[key.partition(".")[0]][key.split(".")[1]]) for key in overrides or {}}
        job = self._find(str(run_dir))
        folder = job["metadata"][_RUN_DIR] if job else _as_the_cluster_names_it(run_dir)
        return self._start(_new_id("resume"), Order("resume", folder, changes))

    def submit_extraction(self, manifest: str | Path, out: str | Path, **options: Any) -> Json:
        """`extract_features` on the cluster, whose nodes all see the manifest's files. `out` may be on S3."""
        from flocktune.orchestrator.extraction.api import checked_arguments

        arguments = checked_arguments(manifest, out, **options)
        return self._start(_new_id("extract"), Order("extract", arguments["out"], arguments))

    def jobs(self) -> list[Json]:
        """Those that flocktune submitted, the oldest first. A head knows only its own."""
        return [_describe(job) for job in self._jobs()]

    def logs(self, target: str | Path, follow: bool = False) -> Iterator[str]:
        """The job's output in pieces; with `follow`, until the job ends."""
        id = self._require(target)["submission_id"]
        return map(redact, self._api.follow(id) if follow else [self._api.log(id)])

    def stop(self, target: str | Path) -> Json:
        """Returns when the job has ended. Its search loses no finished fold, and can be resubmitted."""
        self._api.stop(id := self._require(target)["submission_id"])
        return _describe(self._api.wait(id, _STOP_SECONDS))

    def status(self, target: str | Path) -> Json:
        """The run folder's summary, read on the head, with `job`. Until there is a folder, only the job's state."""
        if (found := self._find(str(target))) is None:
            return self._ask(Order("status", _as_the_cluster_names_it(target))) | {"job": None}
        job = _describe(found)
        summary = {key: job[key] for key in ("state", "message", "run_dir")}
        if job["kind"] == "extract":
            return summary | {"job": job}
        try:
            summary = self._ask(Order("status", job["run_dir"]))
        except InputError as error:
            # A job that is starting has no folder yet, and one that was refused says why itself.
            if job["state"] in ("finished", "interrupted"):
                summary["message"] = str(error)
            return summary | {"job": job}
        # The folder doesn't know of a driver that is still starting, or of one that was refused.
        if job["state"] == "running":
            summary |= {"state": "running", "message": None}
        elif found["driver_exit_code"] == 2:
            state = summary["state"] if summary["state"] in ("running", "finished") else "failed"
            summary |= {"state": state, "message": f"job {job['job']} was refused: {job['message']}"}
        return summary | {"job": job}

    def doctor(
        self,
        config: str | Path | None = None,
        run_dir: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Json:
        """Check every node, for this config and run folder if they are given."""
        folder = _as_the_cluster_names_it(run_dir) if run_dir else f"{ON_CLUSTER}doctor"
        if config is None:
            return self._ask(Order("doctor", folder))
        from flocktune.orchestrator.remote.bundle import build_bundle

        bundle = build_bundle("search", Path(config), overrides or {})
        return self._ask(Order("doctor", folder, config=bundle.config, shipped=bundle.shipped), bundle.files)

    def _start(self, id: str, order: Order, files: bytes | None = None) -> Json:
        assert order.run_dir
        if (other := self._find(order.run_dir)) and other["status"] not in ENDED:
            raise InputError(f"{order.run_dir}: job {other['submission_id']} is still working on it")
        self._api.submit(id, order.command(), {_KIND: order.kind, _RUN_DIR: order.run_dir}, files)
        return {"job": id, "state": "running", "kind": order.kind, "run_dir": order.run_dir, "notes": []}

    def _ask(self, order: Order, files: bytes | None = None) -> Json:
        """Through a short job of its own, so that the client needs no way to the storage or the nodes."""
        self._api.submit(id := _new_id(order.kind), order.command(), {}, files)
        try:
            job, log = self._api.wait(id, _ANSWER_SECONDS[order.kind]), self._api.log(id)
        finally:
            with suppress(JobsError):
                self._api.stop(id)
                self._api.delete(id)
        if not (line := re.search(f"^{ANSWER_MARK}(.*)", log, re.M)):
            cause = _failure_cause(job) or f"none came in {_ANSWER_SECONDS[order.kind]:g} s"
            raise JobsError(f"{self._api.address} gave no answer: {cause}. Is this flocktune installed on the head?")
        answer: Json = json.loads(line[1])
        if "refusal" in answer:
            raise InputError(answer["refusal"])
        return answer

    def _jobs(self) -> list[RayJob]:
        return [job for job in self._api.jobs() if job["submission_id"] and _KIND in (job["metadata"] or {})]

    def _find(self, target: str) -> RayJob | None:
        jobs = self._jobs()[::-1]
        if found := [job for job in jobs if job["submission_id"] == target]:
            return found[0]
        folder = _as_the_cluster_names_it(target)
        found = [job for job in jobs if self._is_one_folder(job["metadata"][_RUN_DIR], folder)]
        return min(found, key=lambda job: job["status"] in ENDED, default=None)

    def _is_one_folder(self, *names: str) -> bool:
        """Only the head knows where cluster:NAME and ~ are, so it is asked when the last parts agree."""
        if len(set(names)) == 1 or len({re.split("[:/]", name)[-1] for name in names}) > 1:
            return len(set(names)) == 1
        for name in names:
            if name.startswith(_RESOLVED_BY_HEAD) and name not in self._places:
                self._places[name] = self._ask(Order("locate", name))["run_dir"]
        return len({self._places.get(name, name) for name in names}) == 1

    def _require(self, target: str | Path) -> RayJob:
        if (job := self._find(str(target))) is None:
            raise InputError(
                f"{self._api.address} has no job {target}, nor one for that run folder; see `flocktune jobs`"
            )
        return job


def _new_id(name: str) -> str:
    """Ray never takes an id twice."""
    words = "-".join(re.findall(r"[A-Za-z0-9]+", name))[:40] or "search"
    return f"{words}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def _as_the_cluster_names_it(run_dir: str | Path) -> str:
    name = str(run_dir)
    return name if name.startswith(_RESOLVED_BY_HEAD) else str(absolute(name))


def _sendable(value: Any) -> Any:
    return redact_uris(value) if isinstance(value, str) else value


def _describe(job: RayJob) -> Json:
    def when(milliseconds: int | None) -> str | None:
        return datetime.fromtimestamp(milliseconds // 1000, UTC).isoformat() if milliseconds else None

    return {
        "job": job["submission_id"],
        "kind": job["metadata"][_KIND],
        "state": _STATES[job["status"]],
        "message": _failure_cause(job) if job["status"] == "FAILED" else None,
        "run_dir": job["metadata"][_RUN_DIR],
        "started": when(job["start_time"]),
        "ended": when(job["end_time"]),
    }


def _failure_cause(job: RayJob) -> str:
    """A failed job's message ends with the end of its log."""
    lines = redact(job["message"] or "").strip().splitlines() if job["status"] == "FAILED" else []
    ours = [line.removeprefix("flocktune: ") for line in lines if line.startswith("flocktune: ")]
    return (ours or lines or [""])[-1]
