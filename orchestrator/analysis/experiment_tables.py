"""The tables of `compare`, `ablate`, `evaluate` and `explain`."""

from pathlib import Path

from flocktune.orchestrator.analysis.experiment_summary import ExperimentSummary
from flocktune.orchestrator.analysis.tables import Table, as_csv, difference, figure
from flocktune.orchestrator.core.records import Json
from flocktune.orchestrator.storage.experiment_folder import ExperimentFolder
from flocktune.trainer.files.durable import write_durably

_HEADS = {"accuracy": "Accuracy", "macro_f1": "Macro F1"}
_FURTHER_HEADS = {"precision": "Precision", "recall": "Recall", "harmonic_macro_f1": "Harmonic F1", "auc": "AUC"}


def results_table(summary: ExperimentSummary, wide: bool = False) -> Table:
    """`wide` adds the columns for which a terminal has no room."""
    metrics = _HEADS | (_FURTHER_HEADS if wide else {})
    compared = _HEADS if wide else {"accuracy": _HEADS["accuracy"]}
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
    return Table(
        f"{summary['name']}, {summary['kind']}: {summary['state']}{_synthetic(summary)}", heads, cells, _notes(summary)
    )


def save_results(folder: ExperimentFolder, summary: ExperimentSummary) -> None:
    write_durably(folder.markdown, results_table(summary, wide=True).markdown().encode())
    rows = [{key: value for key, value in row.items() if key != "searches"} for row in summary["rows"]]
    write_durably(folder.csv, as_csv(rows, summary["synthetic_data"]).encode())


def evaluation_table(summary: Json) -> Table:
    cells = [
        [
            row["name"],
            str(row["clips"]),
            *(figure(row[name]) for name in _HEADS),
            difference(row["difference"], "accuracy"),
        ]
        for row in summary["rows"]
    ]
    notes = [
        "Differences are from the first row, with paired 95% intervals over speakers.",
        f"Noise is Gaussian, of {summary['noise']:g} times each feature's deviation in training.",
    ]
    title = f"The winner of {summary['name']} on {Path(summary['table']).name}{_synthetic(summary)}"
    return Table(title, ["", "Clips", *_HEADS.values(), "Accuracy difference"], cells, notes + summary["notes"])


def explanation_tables(summary: Json) -> list[Table]:
    if "importance" in summary:
        cells = [[name, figure(each["mean"], each["deviation"])] for name, each in summary["importance"].items()]
        title = f"Permutation importance{_synthetic(summary)}"
        return [Table(title, ["Shuffled", "Fall in accuracy"], cells, summary["notes"])]
    return [
        Table(
            f"Row {each['row']}: {each['class']}, with probability {each['probabilities'][each['class']]:.3f}",
            ["", "Contribution"],
            [
                ["no modality", figure(each["baseline"])],
                *([name, f"{share:+.3f}"] for name, share in each["contributions"].items()),
            ],
            [f"--json also gives its {len(each['attention'])} attention maps."] if each["attention"] else [],
        )
        for each in summary["predictions"]
    ]


def _synthetic(summary: ExperimentSummary | Json) -> str:
    return " (synthetic data)" if summary["synthetic_data"] else ""


def _name(row: Json, repeats: int) -> str:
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
