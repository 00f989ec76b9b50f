"""What MLflow shows of a search and of each evaluation."""

import json
import math
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from statistics import mean

from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.series import best_so_far, is_kept, swarm_spread
from flocktune.orchestrator.analysis.summary import best_of, defaults_of, evaluations_made, metrics_on_test_part
from flocktune.orchestrator.config.goal_settings import CONSTRAINT_KEYS
from flocktune.orchestrator.config.keys import RESUMABLE_KEYS, flatten
from flocktune.orchestrator.core.history import Evaluation, commonest_causes
from flocktune.orchestrator.core.messages import JobName
from flocktune.orchestrator.core.records import BASELINE, Candidate
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.runs import (
    BEST_PREFIX,
    ERROR_TAG,
    EVALUATION_TAG,
    RUN_STATUS,
    RunContents,
    as_key,
    as_texts,
)
from flocktune.search_spaces import LogUniform
from flocktune.search_spaces.space import space_from_spec

KIND_TAG, FINALIST_TAG, _POSITION_TAG = "flocktune.kind", "flocktune.finalist", "flocktune.position"
MARK_PREFIX = "flocktune."  # of the tags `front` and `feasible`
LOG_PREFIX, CURVE_PREFIX = "log10/", "held_out_loss/"
_SCORE_KEYS = ("running_score", "confirmed_score")
_GREY, _COLOURS = "#999999", ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def evaluation_contents(
    state: SearchState, number: int, finalists_so_far: set[int], marks: Mapping[str, bool]
) -> RunContents:
    evaluation = state.history.evaluations[number]
    folds_ended = (*evaluation.scores, *evaluation.errors, *evaluation.pending)
    times = {fold: state.ended_at[number, fold] for fold in folds_ended if (number, fold) in state.ended_at}
    ended = max(times.values(), default=state.ending["time"] if state.ending else None)
    run = RunContents(f"evaluation-{number:05}", state.moved_at[number], ended, "FINISHED")
    if evaluation.failed:
        run.status = "FAILED"
    elif is_reopened(state, evaluation) or (evaluation.pending and shows_steps(state, evaluation)):
        run.status = "KILLED" if state.ending else "RUNNING"
    params, run.params = flatten(evaluation.params), evaluation_params(evaluation)
    tags = {
        KIND_TAG: "evaluation",
        EVALUATION_TAG: number,
        FINALIST_TAG: _role(state, number, was_finalist=number in finalists_so_far),
        "mlflow.runColor": _colour(state, number),
        _POSITION_TAG: evaluation.first_position,
        "flocktune.velocity": evaluation.velocity,
        "flocktune.particle": evaluation.particle,
        "flocktune.iteration": evaluation.iteration,
        "flocktune.personal_best": evaluation.personal_best,
        "flocktune.global_best": evaluation.global_best,
        "flocktune.progress": state.progress_of(evaluation),
        "flocktune.from_history": "true" if evaluation.given_folds else None,
        "flocktune.folds": f"{len(evaluation.scores)}/{state.folds}",
        **flatten(marks, MARK_PREFIX),
        ERROR_TAG: next(iter(evaluation.errors.values()), None),
    }
    run.add_tags(tags)
    # MLflow's axes are linear, and would crowd most values of a log-uniform parameter at one end.
    logarithms = {name: math.log10(params[name]) for name in on_log_scale(state) if name in params}
    run.add_metrics(LOG_PREFIX, logarithms, run.started)
    scores = list(evaluation.scores.values())
    for count, fold in enumerate(evaluation.scores, 1):
        run.add_metrics("", {"running_score": mean(scores[:count])}, times[fold], count)
    for fold, metrics in evaluation.metrics.items():
        run.add_metrics("fold_", metrics, times[fold], fold)
    for fold, steps in evaluation.curves.items():
        for step, record in steps.items():
            run.add_metrics(reported_prefix(state, fold), record["metrics"], record["time"], step)
    # No means for a partly raced evaluation: one easy fold would put it at the top of a sorted table.
    if ended and state.progress_of(evaluation) == "complete":
        folds, logged = list(evaluation.metrics.values()), _own_metric_keys(state, number)
        shared = [name for name in folds[0] if all(name in each for each in folds) and as_key(name) not in logged]
        run.add_metrics("", {name: mean(each[name] for each in folds) for name in shared}, ended)
    if confirmed := state.confirmations.get(number):
        last = max(each["time"] for each in confirmed.values())
        run.add_metrics("", {"confirmed_score": state.confirmed_score(number)}, last)
        run.add_metrics("confirmed_", _further(state, state.repeated_means(number)), last)
        _add_curves(run, state, number, CURVE_PREFIX)
    return run


def _further(state: SearchState, means: Mapping[str, float] | None) -> dict[str, float]:
    """Less the score, which has keys of its own."""
    return {name: value for name, value in (means or {}).items() if name not in (state.goals.first, "score")}


def evaluation_params(evaluation: Evaluation) -> dict[str, str]:
    return as_texts({key: _sortable(value) for key, value in flatten(evaluation.params).items()})


def shows_steps(state: SearchState, evaluation: Evaluation) -> bool:
    """Whether its jobs have had anything to show before their end."""
    return bool(evaluation.curves) or evaluation.number in state.logged


def reported_prefix(state: SearchState, fold: int) -> str:
    return "curve/" if state.folds == 1 else f"curve/fold_{fold}/"


def own_prefix(state: SearchState, job: JobName) -> str:
    """Of all that a job's own MLflow calls log, which keeps the jobs of an evaluation apart."""
    if job.stage == "search":
        return "" if state.folds == 1 else f"fold_{job.number}/"
    return f"{'repeat' if job.stage == 'finish' else 'retrained'}_{job.number}/"


def own_metric_key(state: SearchState, prefix: str, name: str) -> str:
    """The keys that the runs are ranked by stay the search's."""
    return as_key((prefix or "logged/" * (name in (*state.goals.names, *_SCORE_KEYS))) + name)


def _own_metric_keys(state: SearchState, number: int) -> set[str]:
    return {
        own_metric_key(state, own_prefix(state, JobName.of(each["job"])), name)
        for each in state.logged.get(number, ())
        for name in each["metrics"]
    }


def search_contents(state: SearchState, name: str) -> RunContents:
    assert state.driver and state.prepared
    ending, prepared = state.ending, state.prepared
    run = RunContents(name, state.created)
    if ending:
        run.ended, run.status = ending["time"], RUN_STATUS[ending["state"]]
    # MLflow's params can't change, so the settings that a resume may change are tags.
    resolved = flatten({**state.config, "space": state.first_space})
    settings = {
        key: value for key, value in resolved.items() if value is not None and not key.startswith(CONSTRAINT_KEYS)
    }
    run.params = as_texts({key: value for key, value in settings.items() if not key.startswith(RESUMABLE_KEYS)})
    best, is_plain = best_of(state), state.goals.is_plain
    tags = {
        KIND_TAG: "search",
        "flocktune.state": ending["state"] if ending else "running",
        "flocktune.message": ending.get("message", "") if ending else "",
        "flocktune.devices": ", ".join(state.devices) or None,
        "flocktune.commonest_failure": _commonest_failure(state),
        "flocktune.test_looks": state.test_looks,
        # A tag that is left out keeps its old value, and a best can lose its place to a constraint.
        "flocktune.best_evaluation": "" if best["evaluation"] is None and not is_plain else best["evaluation"],
        "flocktune.constraints": None if is_plain else state.goals.constraints,
        "flocktune.space": None if prepared["space"] == state.first_space else json.dumps(prepared["space"]),
        **flatten(best["params"] or {}, BEST_PREFIX),
        **flatten(state.driver["versions"], "version."),
        **flatten(prepared["dataset"] or {}, "dataset."),
        **{key: value for key, value in settings.items() if key.startswith(RESUMABLE_KEYS)},
    }
    run.add_tags(tags)
    run.metrics += [("best_so_far", *point) for point in best_so_far(state)]
    run.metrics += [("swarm_spread", *point) for point in swarm_spread(state)]
    _add_curves(run, state, None, f"defaults_{CURVE_PREFIX}")  # defaults outside the space have no run of their own
    if ending:
        _add_results(run, state, ending["time"])
    if run.metrics:  # never first, as the UI's comparison of runs opens with the metric that was logged first
        run.add_metrics("majority_", prepared["majority_baseline"], prepared["time"])
    return run


def _commonest_failure(state: SearchState) -> str | None:
    """Empty once every failure has been tried again with success, since a tag that is left out keeps its old value."""
    if causes := commonest_causes(state.history.evaluations[number] for number in sorted(state.history.failed)):
        return causes[0]["error"]
    return "" if len(state.history.ended) > len(state.history.scored) else None


def is_reopened(state: SearchState, evaluation: Evaluation) -> bool:
    """Whether a fold of it that had failed is waiting for another try."""
    return any((evaluation.number, fold) in state.ended_at for fold in evaluation.pending)


def has_position(tags: dict[str, str], evaluation: Evaluation) -> bool:
    return as_texts({_POSITION_TAG: evaluation.first_position}).items() <= tags.items()


@lru_cache(maxsize=1)
def on_log_scale(state: SearchState) -> list[str]:
    assert state.prepared
    parameters = space_from_spec(state.prepared["space"]).parameters
    return [name for name, each in parameters.items() if isinstance(each, LogUniform) or getattr(each, "log", False)]


def _role(state: SearchState, number: int, was_finalist: bool) -> str | None:
    if number == state.winner:
        return "winner"
    if state.defaults and number == state.defaults["evaluation"]:
        return "defaults"
    if number in (state.finalists or ()):
        return "finalist"
    return "former" if was_finalist else None


def _colour(state: SearchState, number: int) -> str | None:
    """Left to itself, the UI often gives two finalists' learning curves the same colour."""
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
    counts = {"evaluations": len(evaluations_made(state)), "folds_trained": state.history.folds_trained}
    run.add_metrics("", counts, time, state.history.folds_ended)
    if not state.finished:
        return
    step = results_step(state)
    run.add_metrics("best_", {"score": best_of(state)["score"]}, time, step)
    if goals := Standing(state).summary(state.winner):
        run.add_metrics("best_", _further(state, goals["best"]), time, step)
    if state.dataset:
        run.add_metrics("test_", state.tests[state.served]["metrics"], time, step)
    if state.ensemble:
        run.add_metrics("ensemble_", {"score": state.ensemble["ensemble"]["score"]}, time, step)
    if state.baseline:
        run.add_metrics("baseline_", {"score": state.baseline.get("score")}, time, step)
        run.add_metrics("baseline_test_", metrics_on_test_part(state, BASELINE) or {}, time, step)
    if defaults := defaults_of(state):
        run.add_metrics("defaults_", {"score": defaults["score"]}, time, step)
        run.add_metrics("defaults_test_", defaults["test"] or {}, time, step)


def results_step(state: SearchState) -> int:
    """How often the test part was scored before, so that an extended search shows each of its results."""
    return max(0, state.test_looks - 1)


def _sortable(value: object) -> object:
    """MLflow sorts parameters as text, where 9e-05 comes after 0.01."""
    return format(Decimal(repr(value)), "f") if isinstance(value, float) and abs(value) < 1 else value
