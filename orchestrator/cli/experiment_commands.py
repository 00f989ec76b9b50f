"""`flocktune compare`, `ablate`, `evaluate` and `explain`."""

from pathlib import Path

import click

from flocktune.orchestrator.cli.options import json_option, set_option

_PATH = click.Path(path_type=Path)
_run_dir_option = click.option(
    "--run-dir", type=_PATH, help="A new or empty folder for the experiment. [default: a new one under runs/]"
)


@click.command()
@click.argument("config", type=_PATH)
@_run_dir_option
@set_option
@json_option
def compare(config: Path, run_dir: Path | None, assignments: tuple[str, ...], as_json: bool) -> None:
    """Search several models on the same splits with the same budget.

    They are those in CONFIG's experiment.models, or else its model and the rivals from that model's paper.
    """
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground(config, run_dir, assignments, as_json, "compare")


@click.command()
@click.argument("config", type=_PATH)
@_run_dir_option
@set_option
@json_option
def ablate(config: Path, run_dir: Path | None, assignments: tuple[str, ...], as_json: bool) -> None:
    """Search CONFIG's model whole, and without each of its parts and modalities."""
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground(config, run_dir, assignments, as_json, "ablate")


COMMANDS = (compare, ablate)
