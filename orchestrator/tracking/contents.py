"""What MLflow shows of a search and of each evaluation."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from statistics import mean
from typing import Any

from flocktune.orchestrator.analysis.series import best_so_far, is_kept, swarm_spread
from flocktune.orchestrator.analysis.summary import best_of, defaults_of
from flocktune.orchestrator.config.keys import RESUMABLE_KEYS, flatten
from flocktune.orchestrator.core.failure_causes import commonest_causes
from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.records import Candidate
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces import LogUniform
from flocktune.search_spaces.space import space_from_spec

SEARCH_TAG, EVALUATION_TAG, POSITION_TAG = "flocktune.search", "flocktune.evaluation", "flocktune.position"
KIND_TAG, FINALIST_TAG, REVISION_TAG = "flocktune.kind", "flocktune.finalist", "flocktune.revision"
ERROR_TAG = "flocktune.error"
LOG_PREFIX, CURVE_PREFIX = "log10/", "held_out_loss/"
_LONGEST_KEY, _LONGEST_VALUE = 200, 5000
_GREY, _COLOURS = "#999999", ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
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
            (as_key(prefix + name), value, time, step)
            for name, value in values.items()
            if value is not None and math.isfinite(value)
        ]

    def revision(self) -> str:
        return f"{zlib.crc32(repr(self).encode()):08x}"


@dataclass
class StoredRun:
    """What MLflow is known to hold."""

    id: str
    status: str
    tags: dict[str, str]
    ended: int | None = None  # in milliseconds
    params: set[str] = field(default_factory=set)  # their keys
    metrics: set[tuple[str, float, float, int]] = field(default_factory=set)


def evaluation_contents(state: SearchState, evaluation: Evaluation, parent_id: str, was_finalist: bool) -> RunContents:
    number, progress = evaluation.number, state.progress_of(evaluation)
    folds_ended = (*evaluation.scores, *evaluation.errors, *evaluation.pending)
    times = {fold: state.ended_at[number, fold] for fold in folds_ended if (number, fold) in state.ended_at}
    ended = max(times.values())
    run = RunContents(
        f"evaluation-{number:05}", state.moved_at[number], ended, "FAILED" if evaluation.failed else "FINISHED"
    )
    if is_reopened(state, evaluation) and not evaluation.failed:
        run.status = "KILLED" if state.ending else "RUNNING"
    run.params = as_texts({key: _sortable(value) for key, value in flatten(evaluation.params).items()})
    tags = {
        "mlflow.parentRunId": parent_id,
        SEARCH_TAG: state.id,
        KIND_TAG: "evaluation",
        EVALUATION_TAG: number,
        FINALIST_TAG: _role(state, number, was_finalist),
        "mlflow.runColor": _colour(state, number),
        POSITION_TAG: evaluation.position,
        "flocktune.velocity": evaluation.velocity,
        "flocktune.particle": evaluation.particle,
        "flocktune.iteration": evaluation.iteration,
        "flocktune.personal_best": evaluation.personal_best,
        "flocktune.global_best": evaluation.global_best,
        "flocktune.progress": progress,
        "flocktune.folds": f"{len(evaluation.scores)}/{state.folds}",
        ERROR_TAG: next(iter(evaluation.errors.values()), None),
    }
    run.tags = as_texts({key: value for key, value in tags.items() if value is not None})
    # MLflow's axes are linear, and would press most values of these against one end.
    logarithms = {name: math.log10(evaluation.params[name]) for name in on_log_scale(state)}
    run.add_metrics(LOG_PREFIX, logarithms, run.started)
    scores = list(evaluation.scores.values())
    for count, fold in enumerate(evaluation.scores, 1):
        run.add_metrics("", {"running_score": mean(scores[:count])}, times[fold], count)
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
        _add_curves(run, state, number, CURVE_PREFIX)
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
        KIND_TAG: "search",
        "flocktune.state": ending["state"] if ending else "running",
        "flocktune.message": ending.get("message", "") if ending else "",
        "flocktune.devices": ", ".join(state.devices) or None,
        "flocktune.commonest_failure": _commonest_failure(state),
        "flocktune.test_looks": state.test_looks,
        "flocktune.best_evaluation": best["evaluation"],
        **flatten(best["params"] or {}, "best."),
        **flatten(state.driver["versions"], "version."),
        **flatten(prepared["dataset"] or {}, "dataset."),
        **{key: value for key, value in settings.items() if key.startswith(RESUMABLE_KEYS)},
    }
    run.tags = as_texts({key: value for key, value in tags.items() if value is not None})
    run.metrics += [("best_so_far", *point) for point in best_so_far(state)]
    run.metrics += [("swarm_spread", *point) for point in swarm_spread(state)]
    _add_curves(run, state, None, f"defaults_{CURVE_PREFIX}")  # defaults outside the space have no run of their own
    if ending:
        _add_results(run, state, ending["time"])
    if run.metrics:  # never first, as the UI's comparison of runs opens with the metric that was logged first
        run.add_metrics("majority_", prepared["majority_baseline"], prepared["time"])
    return run


def _commonest_failure(state: SearchState) -> str | None:
    """Once there has been one, the tag is emptied rather than left out, or a mended search would keep it."""
    if causes := commonest_causes(state.history.evaluations[number] for number in sorted(state.history.failed)):
        return causes[0]["error"]
    return "" if len(state.history.ended) > len(state.history.scored) else None


def is_reopened(state: SearchState, evaluation: Evaluation) -> bool:
    """Whether a fold of it that had failed is waiting for another try."""
    return any((evaluation.number, fold) in state.ended_at for fold in evaluation.pending)


def minimizes(state: SearchState) -> bool:
    return state.objective["mode"] == "min"


@lru_cache(maxsize=1)
def on_log_scale(state: SearchState) -> list[str]:
    assert state.prepared
    parameters = space_from_spec(state.prepared["space"]).parameters
    return [name for name, each in parameters.items() if isinstance(each, LogUniform)]


def _role(state: SearchState, number: int, was_finalist: bool) -> str | None:
    if number == state.winner:
        return "winner"
    if state.defaults and number == state.defaults["evaluation"]:
        return "defaults"
    if number in (state.finalists or ()):
        return "finalist"
    return "former" if was_finalist else None


def _colour(state: SearchState, number: int) -> str | None:
    """The UI's own choice often gives two of the few learning curves the same one."""
    finalists = state.finalists or []
    if state.defaults and number == state.defaults["evaluation"]:
        return _GREY
    return _COLOURS[finalists.index(number) % len(_COLOURS)] if number in finalists else None


def _add_curves(run: RunContents, state: SearchState, candidate: Candidate, prefix: str) -> None:
    trainings = {f"fold_{fold}": each for fold, each in state.confirmations.get(candidate, {}).items()}
    if candidate in state.tests:
        trainings["final"] = state.tests[candidate]
    for name, training in trainings.items():
        curve = training.get("curve", ())
        for epoch, loss in enumerate(curve, 1):
            if is_kept(epoch) or epoch == len(curve):
                run.add_metrics(prefix, {name: loss}, training["time"], epoch)


def _add_results(run: RunContents, state: SearchState, time: float) -> None:
    folds = state.history.folds_ended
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


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _sortable(value: Any) -> Any:
    """MLflow sorts parameters as text, where 9e-05 comes after 0.01."""
    return format(Decimal(repr(value)), "f") if isinstance(value, float) and abs(value) < 1 else value


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    # The end is kept, as that is where a traceback names its error.
    return {as_key(key): text[-_LONGEST_VALUE:].encode(errors="replace").decode() for key, text in texts.items()}


def as_key(name: str) -> str:
    """A key that MLflow accepts. One that had to change gets a checksum, so that two can't become one."""
    key = re.sub(r"[^\w.\- /]|\.\.|^[./]|/(?=[./]|$)", "_", name)[:_LONGEST_KEY]
    return key if key == name and key else f"{key}_{zlib.crc32(name.encode()):08x}"
