"""What MLflow shows of a search and of each evaluation."""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import mean
from typing import Any

from flocktune.orchestrator.config.changes import RESUMABLE_KEYS, flatten
from flocktune.orchestrator.history import Evaluation
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.storage.summary import best_of, defaults_of

SEARCH_TAG, EVALUATION_TAG, POSITION_TAG = "flocktune.search", "flocktune.evaluation", "flocktune.position"
_LONGEST_KEY, _LONGEST_VALUE = 200, 5000
RUN_STATUS = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


@dataclass
class RunContents:
    name: str
    started: float
    ended: float | None
    status: str
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    # (key, value, time, step), with the journal's times: MLflow stores a point only once, however often it is sent.
    metrics: list[tuple[str, float, float, int]] = field(default_factory=list)

    def add_metrics(self, prefix: str, values: Mapping[str, float | None], time: float, step: int = 0) -> None:
        self.metrics += [
            (_key(prefix + name), value, time, step) for name, value in values.items() if value is not None
        ]

    def revision(self) -> str:
        return f"{zlib.crc32(repr(self).encode()):08x}"


def evaluation_contents(state: SearchState, evaluation: Evaluation, parent_id: str) -> RunContents:
    number, progress = evaluation.number, state.progress_of(evaluation)
    times = {fold: state.ended_at[number, fold] for fold in (*evaluation.scores, *evaluation.errors)}
    ended = max(times.values())
    run = RunContents(
        f"evaluation-{number:05}", state.moved_at[number], ended, "FAILED" if evaluation.failed else "FINISHED"
    )
    run.params = as_texts(flatten(evaluation.params))
    tags = {
        "mlflow.parentRunId": parent_id,
        SEARCH_TAG: state.id,
        EVALUATION_TAG: number,
        POSITION_TAG: evaluation.position,
        "flocktune.velocity": evaluation.velocity,
        "flocktune.particle": evaluation.particle,
        "flocktune.iteration": evaluation.iteration,
        "flocktune.personal_best": evaluation.personal_best,
        "flocktune.global_best": evaluation.global_best,
        "flocktune.progress": progress,
        "flocktune.folds": f"{len(evaluation.scores)}/{state.folds}",
        "flocktune.error": next(iter(evaluation.errors.values()), None),
    }
    run.tags = as_texts({key: value for key, value in tags.items() if value is not None})
    for fold, metrics in evaluation.metrics.items():
        run.add_metrics("fold_", metrics, times[fold], fold)
    # No means for a partly raced evaluation: one easy fold would put it at the top of a sorted table.
    if progress == "complete":
        folds = list(evaluation.metrics.values())
        shared = [name for name in folds[0] if all(name in each for each in folds)]
        run.add_metrics("", {name: mean(each[name] for each in folds) for name in shared}, ended)
    if confirmed := state.confirmations.get(number):
        last = max(each["time"] for each in confirmed.values())
        run.add_metrics("", {"confirmed_score": state.confirmed_score(number)}, last)
    return run


def search_contents(state: SearchState, name: str) -> RunContents:
    assert state.driver and state.prepared
    ending, prepared = state.ending, state.prepared
    run = RunContents(
        name, state.created, ending["time"] if ending else None, RUN_STATUS[ending["state"]] if ending else "RUNNING"
    )
    # MLflow's params can't change, so the settings that a resume may change are tags.
    resolved = flatten({**state.config, "space": prepared["space"]})
    settings = {key: value for key, value in resolved.items() if value is not None}
    run.params = as_texts({key: value for key, value in settings.items() if not key.startswith(RESUMABLE_KEYS)})
    best = best_of(state)
    tags = {
        SEARCH_TAG: state.id,
        "flocktune.state": ending["state"] if ending else "running",
        "flocktune.message": (ending or {}).get("message") or "",
        "flocktune.test_looks": state.test_looks,
        "flocktune.best_evaluation": best["evaluation"],
        **flatten(best["params"] or {}, "best."),
        **flatten(state.driver["versions"], "version."),
        **flatten(prepared["dataset"] or {}, "dataset."),
        **{key: value for key, value in settings.items() if key.startswith(RESUMABLE_KEYS)},
    }
    run.tags = as_texts({key: value for key, value in tags.items() if value is not None})
    run.add_metrics("majority_", prepared.get("majority_baseline", {}), prepared["time"])
    for leader in state.leaders:
        if leader["folds"] == state.folds:
            run.add_metrics("", {"best_so_far": leader["score"]}, leader["time"], leader["folds_trained"])
    if ending:
        _add_results(run, state, ending["time"])
    return run


def _add_results(run: RunContents, state: SearchState, time: float) -> None:
    folds = len(state.history.ended)
    run.add_metrics("", {"evaluations": len(state.history.evaluations), "folds_trained": folds}, time, folds)
    if not state.finished:
        return
    # The step is the look at the test part, so an extended search shows each.
    look = max(0, state.test_looks - 1)
    run.add_metrics("best_", {"score": best_of(state)["score"]}, time, look)
    if defaults := defaults_of(state):
        run.add_metrics("test_", state.tests[state.winner]["metrics"], time, look)
        run.add_metrics("defaults_", {"score": defaults["score"]}, time, look)
        run.add_metrics("defaults_test_", defaults["test"] or {}, time, look)


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    # The end is kept, as that is where a traceback names its error.
    return {_key(key): text[-_LONGEST_VALUE:] for key, text in texts.items()}


def _key(name: str) -> str:
    """A key that MLflow accepts. One that had to change gets a checksum, so that two can't become one."""
    key = re.sub(r"[^\w.\- /]|\.\.|^[./]|/(?=[./]|$)", "_", name)[:_LONGEST_KEY]
    return key if key == name and key else f"{key}_{zlib.crc32(name.encode()):08x}"
