"""An experiment in one JSON object: what `--json` prints and the Python functions return."""

from pathlib import Path
from statistics import fmean, stdev
from typing import final

from flocktune.orchestrator.analysis.summary import SearchSummary, Summary, search_status, summarize
from flocktune.orchestrator.core.records import Json
from flocktune.orchestrator.storage.experiment_folder import Difference, ExperimentFolder, Plan, Row, holds_experiment
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status

# The columns of both papers' tables.
METRICS = ("accuracy", "macro_f1", "precision", "recall", "weighted_f1", "micro_f1", "harmonic_macro_f1", "auc")
_OF_A_SEARCH = (
    *("state", "message", "run_dir", "evaluations", "failed_evaluations", "commonest_failure", "folds_trained"),
    *("best", "test", "test_looks", "mlflow"),
)


@final
class ExperimentSummary(Summary):
    kind: str
    repeats: int
    rows: list[Json]
    notes: list[str]
    files: list[str]


def status_of(run_dir: str | Path) -> SearchSummary | ExperimentSummary:
    """Of a search or of an experiment."""
    return experiment_status(run_dir) if holds_experiment(run_dir) else search_status(run_dir)


def experiment_status(run_dir: str | Path) -> ExperimentSummary:
    """The summary of the experiment in a folder, running or not."""
    folder = ExperimentFolder(run_dir)
    return summarize_experiment(folder, folder.has_driver())


def summarize_experiment(folder: ExperimentFolder, running: bool) -> ExperimentSummary:
    config, plan, ending = folder.read_config(), folder.read_plan() or Plan([], []), folder.read_ending()
    repeats = config["experiment"]["repeats"]
    searches = [[_search(folder.search(row, repeat)) for repeat in range(repeats)] for row in plan.rows]
    started = [each for row in searches for each in row if each]
    differences = ending.get("differences", {}) if ending else {}
    mlflow = read_tracking_status(folder.tracking_status)
    for behind in (each["mlflow"] for each in started if not each["mlflow"]["up_to_date"]):
        mlflow |= {"up_to_date": False, "error": mlflow["error"] or behind["error"]}
    failures = [each["commonest_failure"] for each in started if each["commonest_failure"]]
    devices: dict[str, list[str]] = {}
    for device, hosts in (pair for each in started for pair in each["devices"].items()):
        devices[device] = sorted({*devices.get(device, ()), *hosts})
    return {
        "state": ending["state"] if ending else "running" if running else "interrupted",
        "message": ending.get("message") if ending else None,
        "kind": config["kind"],
        "name": config["shared"]["name"],
        "run_dir": str(folder.path),
        "synthetic_data": any(each["synthetic_data"] for each in started),
        "repeats": repeats,
        "evaluations": sum(each["evaluations"] for each in started),
        "folds_trained": sum(each["folds_trained"] for each in started),
        "commonest_failure": max(failures, key=lambda cause: cause["evaluations"], default=None),
        "devices": devices,
        "test_looks": max((each["test_looks"] for each in started), default=0),
        "rows": [_row(row, each, differences.get(row.name)) for row, each in zip(plan.rows, searches, strict=True)],
        "notes": plan.notes,
        "files": [str(path) for path in (folder.markdown, folder.csv) if path.exists()],
        "mlflow": mlflow,
    }


def _search(folder: RunFolder) -> SearchSummary | None:
    return summarize(folder, folder.read()[0], folder.has_driver()) if folder.header.exists() else None


def _row(row: Row, searches: list[SearchSummary | None], difference: dict[str, Difference] | None) -> Json:
    started = [each for each in searches if each]
    tests = [each["test"] for each in started if each["state"] == "finished" and each["test"]]
    # A metric that one repeat lacks has no mean: it would be over other splits than its neighbours'.
    values = {
        name: [test[name] for test in tests] if all(name in test for test in tests) else []
        for name in (*METRICS, "parameters")
    }
    return {
        "name": row.name,
        "model": row.model["name"],
        "modalities": row.modalities,
        "repeats_finished": len(tests),
        "parameters": round(fmean(values["parameters"])) if values["parameters"] else None,
        **{name: fmean(values[name]) if values[name] else None for name in METRICS},
        "deviation": {name: stdev(values[name]) if len(values[name]) > 1 else None for name in METRICS},
        "difference": difference,
        "searches": [{key: each.get(key) for key in _OF_A_SEARCH} for each in started],
    }
