"""`flocktune compare`, `ablate`, `evaluate` and `explain`."""

import json
from pathlib import Path
from typing import Any

import click

from flocktune.orchestrator.cli.options import PATH, json_option, resume_option, set_option

_run_dir_option = click.option(
    "--run-dir", type=PATH, help="A new or empty folder for the experiment. [default: a new one under runs/]"
)
_label_option = click.option("--label", metavar="COLUMN", help="TABLE's classes. [default: as in the search]")
_group_option = click.option("--group", metavar="COLUMN", help="TABLE's speakers. [default: as in the search]")


@click.command()
@click.argument("config", type=PATH)
@_run_dir_option
@resume_option
@set_option
@json_option
def compare(config: Path, run_dir: Path | None, **options: Any) -> None:
    """Search several models on the same splits with the same budget.

    They are those in CONFIG's experiment.models, or else its model and the rivals from that model's paper.
    """
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground("compare", config, run_dir, **options)


@click.command()
@click.argument("config", type=PATH)
@_run_dir_option
@resume_option
@set_option
@json_option
def ablate(config: Path, run_dir: Path | None, **options: Any) -> None:
    """Search CONFIG's model whole, and without each of its parts and modalities."""
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground("ablate", config, run_dir, **options)


@click.command()
@click.argument("run_dir", metavar="DIR", type=PATH)
@click.argument("table", type=PATH)
@click.option("--by", multiple=True, metavar="COLUMN", help="Also score by this column, such as sex or age.")
@click.option("--noise", default=1.0, show_default=True, help="In deviations of each feature on the training rows.")
@_label_option
@_group_option
@click.option("--out", type=PATH, help="The folder for the results. [default: one under DIR/evaluations/]")
@click.option("--mlflow/--no-mlflow", default=True, help="Log the scores under the search's run. [default: log]")
@json_option
def evaluate(run_dir: Path, table: Path, as_json: bool, **options: Any) -> None:
    """Score the winner of the search in DIR on another feature TABLE, also with each modality missing or noised."""
    from flocktune.orchestrator.analysis.experiment_tables import evaluation_table
    from flocktune.orchestrator.service.evaluation import evaluate_winner

    summary = evaluate_winner(run_dir, table, **options)
    lines = [evaluation_table(summary).text(), "", *(f"Saved: {path}" for path in summary["files"])]
    if summary["mlflow"] and not summary["mlflow"]["up_to_date"]:
        lines.append(f"Not logged to MLflow: {summary['mlflow']['error'] or 'it was too slow'}")
    click.echo(json.dumps(summary, indent=2) if as_json else "\n".join(lines))


@click.command()
@click.argument("run_dir", metavar="DIR", type=PATH)
@click.argument("table", type=PATH)
@click.option("--row", "rows", multiple=True, type=int, help="Explain this row's prediction, counting from 0.")
@_label_option
@_group_option
@json_option
def explain(run_dir: Path, table: Path, as_json: bool, **options: Any) -> None:
    """Show what the winner of the search in DIR draws on: each modality's permutation importance over TABLE.

    With --row, show each modality's contribution to that prediction instead; --json adds its attention maps.
    """
    from flocktune.orchestrator.analysis.experiment_tables import explanation_tables
    from flocktune.orchestrator.serving.explanation import explain_winner

    summary = explain_winner(run_dir, table, **options)
    click.echo(json.dumps(summary) if as_json else "\n\n".join(each.text() for each in explanation_tables(summary)))


COMMANDS = (compare, ablate, evaluate, explain)
