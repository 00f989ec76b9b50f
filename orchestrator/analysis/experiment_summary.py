"""An experiment in one JSON object, which `--json` prints and the Python functions return, and as a table."""

from pathlib import Path
from statistics import fmean, stdev
from typing import Literal, TypedDict, cast, final, get_args

from flocktune.orchestrator.analysis.summary import Best, SearchSummary, Summary, search_status
from flocktune.orchestrator.analysis.tables import Table, as_csv, difference, figure, synthetic_mark
from flocktune.orchestrator.core.history import Cause
from flocktune.orchestrator.core.records import EndState, Metrics
from flocktune.orchestrator.storage.experiment_folder import Difference, ExperimentFolder, Plan, Row, holds_experiment
from flocktune.orchestrator.storage.tracking_status import TrackingStatus, read_tracking_status
from flocktune.trainer.files.output import write_durably

# The columns of both papers' tables.
Metric = Literal["accuracy", "macro_f1", "precision", "recall", "weighted_f1", "micro_f1", "harmonic_macro_f1", "auc"]
METRICS: tuple[Metric, ...] = get_args(Metric)
HEADS: dict[Metric, str] = {"accuracy": "Accuracy", "macro_f1": "Macro F1"}
_FURTHER_HEADS: dict[Metric, str] = {
    "precision": "Precision",
    "recall": "Recall",
    "harmonic_macro_f1": "Harmonic F1",
    "auc": "AUC",
}


class Figures(TypedDict):
    """What a row of an experiment and one of an evaluation share."""

    name: str
    accuracy: float | None
    macro_f1: float | None
    precision: float | None
    recall: float | None
    weighted_f1: float | None
    micro_f1: float | None
    harmonic_macro_f1: float | None
    auc: float | None
    difference: dict[str, Difference] | None  # from the first row, by metric


class RowSearch(TypedDict):
    """These keys of a search's summary."""

    state: EndState | Literal["running"]
    message: str | None
    run_dir: str
    evaluations: int
    failed_evaluations: int
    commonest_failure: Cause | None
    folds_trained: int
    best: Best
    test: Metrics | None
    test_looks: int
    mlflow: TrackingStatus


class ExperimentRow(Figures):
    """Its figures are means over the repeats that have finished."""

    model: str
    modalities: list[str]
    repeats_finished: int
    parameters: int | None
    deviation: dict[Metric, float | None]
    searches: list[RowSearch]


@final
class ExperimentSummary(Summary):
    kind: str
    repeats: int
    rows: list[ExperimentRow]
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
    folders = [[folder.search(row, repeat) for repeat in range(repeats)] for row in plan.rows]
    searches = [[search_status(each.path) for each in row if each.header.exists()] for row in folders]
    started = [each for row in searches for each in row]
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


def _row(row: Row, started: list[SearchSummary], difference: dict[str, Difference] | None) -> ExperimentRow:
    tests = [each["test"] for each in started if each["state"] == "finished" and each["test"]]
    # A metric that one repeat lacks has no mean: it would be over other splits than its neighbours'.
    values = {
        name: [test[name] for test in tests] if all(name in test for test in tests) else []
        for name in (*METRICS, "parameters")
    }
    result: dict[str, object] = {
        "name": row.name,
        "model": row.model["name"],
        "modalities": row.modalities,
        "repeats_finished": len(tests),
        "parameters": round(fmean(values["parameters"])) if values["parameters"] else None,
        **{name: fmean(values[name]) if values[name] else None for name in METRICS},
        "deviation": {name: stdev(values[name]) if len(values[name]) > 1 else None for name in METRICS},
        "difference": difference,
        "searches": [{key: each.get(key) for key in RowSearch.__annotations__} for each in started],
    }
    return cast(ExperimentRow, result)


def results_table(summary: ExperimentSummary, wide: bool = False) -> Table:
    """`wide` adds the columns for which a terminal has no room."""
    metrics = HEADS | _FURTHER_HEADS if wide else HEADS
    compared = HEADS if wide else {"accuracy": HEADS["accuracy"]}
    cells = [
        [
            _name(row, summary["repeats"]),
            "" if row["parameters"] is None else f"{row['parameters']:,}",
            *(figure(row[name], row["deviation"][name]) for name in metrics),
            *(difference(row["difference"], name) for name in compared),
        ]
        for row in summary["rows"]
    ]
    heads = ["", "Parameters", *metrics.values(), *(f"{head} difference" for head in compared.values())]
    title = f"{summary['name']}, {summary['kind']}: {summary['state']}{synthetic_mark(summary['synthetic_data'])}"
    return Table(title, heads, cells, _notes(summary))


def save_results(folder: ExperimentFolder, summary: ExperimentSummary) -> None:
    write_durably(folder.markdown, results_table(summary, wide=True).markdown().encode())
    rows = [{key: value for key, value in row.items() if key != "searches"} for row in summary["rows"]]
    write_durably(folder.csv, as_csv(rows, summary["synthetic_data"]).encode())


def _name(row: ExperimentRow, repeats: int) -> str:
    if any(search["state"] == "failed" for search in row["searches"]):
        return f"{row['name']} (failed)"
    done = row["repeats_finished"]
    return f"{row['name']}{f' ({done} of {repeats} splits)' if done < repeats else ''}"


def _notes(summary: ExperimentSummary) -> list[str]:
    repeats = summary["repeats"]
    notes = [f"Test scores: {f'mean ± deviation over {repeats} splits' if repeats > 1 else 'one split'}."]
    if any(row["difference"] for row in summary["rows"]):
        notes.append("Differences are from the first row, with paired 95% intervals.")
        if repeats == 1:
            notes.append(
                "They cover the choice of test speakers. For the luck of training too, set experiment.repeats."
            )
    if summary["test_looks"] > 1:
        notes.append(f"Test parts have been looked at up to {summary['test_looks']} times, so scores may flatter.")
    return notes + summary["notes"]
