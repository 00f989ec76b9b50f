"""A search in one JSON object: what `--json` prints and the Python functions return."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flocktune.orchestrator.core.failure_causes import commonest_causes
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import Candidate, SearchState
from flocktune.orchestrator.storage.tracking_status import read_tracking_status

Summary = dict[str, Any]

REPORT_FILE = "report.html"


def search_status(run_dir: str | Path) -> Summary:
    """The summary of the search in a run folder, running or not."""
    folder = RunFolder(run_dir)
    running = folder.has_driver()
    return summarize(folder, folder.read()[0], running)


def summarize(folder: RunFolder, state: SearchState, running: bool) -> Summary:
    # A driver that is still checking its inputs hasn't yet replaced the last one's ending.
    ending = (state.ending if state.finished or not running else None) or {}
    evaluated = [each for each in state.history.evaluations if each.scores or each.errors]
    progress = Counter(map(state.progress_of, evaluated))
    return {
        "state": ending.get("state", "running" if running else "interrupted"),
        "message": ending.get("message"),
        "name": state.config["name"],
        "run_dir": str(folder.path),
        "synthetic_data": bool(state.prepared and (state.prepared["dataset"] or {}).get("synthetic")),
        "evaluations": len(evaluated),
        "partial_evaluations": progress["partial"],
        "failed_evaluations": progress["failed"],
        "commonest_failure": next(map(asdict, commonest_causes(evaluated)), None),
        "retries": state.history.retries,
        "folds": state.folds,
        "folds_trained": state.history.folds_ended,
        "finishing_trainings": sum(map(len, state.confirmations.values())) + len(state.tests) + len(state.retests),
        "seconds": round(state.seconds, 3),
        "best": best_of(state),
        "test": None if state.winner is None else _test_metrics(state, state.winner),
        "test_looks": state.test_looks,
        "defaults": defaults_of(state),
        "comparison": state.comparison if state.finished else None,
        "report": str(report) if state.finished and (report := folder.path / REPORT_FILE).exists() else None,
        "model_dir": str(folder.winner) if state.finished and state.config["data"] else None,
        "workers": ending.get("workers"),
        "devices": {device: sorted(hosts) for device, hosts in state.devices.items()},
        "mlflow": read_tracking_status(folder.tracking_status),
    }


def best_of(state: SearchState) -> dict[str, Any]:
    """The winner, or before there is one, the evaluation that leads."""
    if state.winner is None and not state.leaders:
        return dict.fromkeys(("evaluation", "params", "score", "folds", "partial"))
    evaluation = state.history.evaluations[state.leaders[-1]["evaluation"] if state.winner is None else state.winner]
    confirmed = state.confirmed_score(evaluation.number)
    folds = len(evaluation.scores) if confirmed is None else state.folds
    return {
        "evaluation": evaluation.number,
        "params": evaluation.params,
        "score": evaluation.score if confirmed is None else confirmed,
        "folds": folds,
        "partial": folds < state.folds,
    }


def defaults_of(state: SearchState) -> dict[str, Any] | None:
    if state.defaults is None:
        return None
    candidate = state.defaults["evaluation"]
    return {**state.defaults, "score": state.confirmed_score(candidate), "test": _test_metrics(state, candidate)}


def _test_metrics(state: SearchState, candidate: Candidate) -> dict[str, float] | None:
    return state.tests.get(candidate, {}).get("metrics")
