"""The commands. Each imports what it needs, so that `--help` and `status` start at once."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from flocktune.orchestrator.cli import (
    cluster_commands,
    experiment_commands,
    media_commands,
    options,
    report_commands,
    setup_commands,
    winner_commands,
)
from flocktune.orchestrator.errors import InputError, SearchError
from flocktune.trainer.errors import DataError

_MODULES = (cluster_commands, experiment_commands, media_commands, report_commands, setup_commands, winner_commands)
_PATH = click.Path(path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, DataError, SearchError) as error:
            click.echo(f"flocktune: {error}", err=True)
            sys.exit(1 if isinstance(error, SearchError) else 2)
        except OSError as error:
            if error.filename is None:
                raise
            click.echo(f"flocktune: {error.filename}: {error.strerror}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(
    cls=_Commands,
    commands=[command for module in _MODULES for command in module.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="flocktune")
def main() -> None:
    """Particle swarm hyperparameter search on Ray Tune, logged to MLflow.

    Exit status: 0 finished, 1 failed, 2 bad input, 130 or 143 interrupted.
    """


@main.command()
@click.argument("config", type=_PATH)
@click.option("--run-dir", type=_PATH, help="A new or empty folder for the search. [default: a new one under runs/]")
@options.set_option
@options.json_option
def search(config: Path, run_dir: Path | None, assignments: tuple[str, ...], as_json: bool) -> None:
    """Run the search that CONFIG describes."""
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground(config, run_dir, assignments, as_json)


@main.command()
@click.argument("run_dir", metavar="DIR", type=_PATH)
@options.set_option
@options.json_option
def resume(run_dir: Path, assignments: tuple[str, ...], as_json: bool) -> None:
    """Continue or extend the search or experiment in DIR, and bring MLflow up to date."""
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground(None, run_dir, assignments, as_json)


@main.command()
@click.argument("run_dir", metavar="DIR", type=_PATH)
@options.json_option
def status(run_dir: Path, as_json: bool) -> None:
    """Show how far the search or experiment in DIR has come."""
    from flocktune.orchestrator.cli.results import format_summary
    from flocktune.orchestrator.experiments.folder import holds_experiment
    from flocktune.orchestrator.experiments.summary import experiment_status
    from flocktune.orchestrator.storage.summary import search_status

    click.echo(format_summary((experiment_status if holds_experiment(run_dir) else search_status)(run_dir), as_json))


@main.command()
@click.argument("run_dir", metavar="DIR", type=_PATH)
@click.argument("file", type=_PATH)
def export(run_dir: Path, file: Path) -> None:
    """Write every fold of the search in DIR to a .csv or .parquet FILE."""
    from flocktune.orchestrator.storage.export import export_folds

    click.echo(f"Wrote {export_folds(run_dir, file)} rows to {file}")


@main.command()
@click.argument("folder", metavar="[DIR]", type=_PATH, default="runs")
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def ui(folder: Path, port: int) -> None:
    """Open MLflow on the store of DIR: a run folder, or a folder of them (by default runs/)."""
    from flocktune.orchestrator.experiments.folder import first_search_in
    from flocktune.orchestrator.redaction import redact_uris
    from flocktune.orchestrator.tracking.location import NO_TELEMETRY, store_of

    uri = store_of(first_search_in(folder) or folder)
    if uri.startswith(("http:", "https:", "databricks")):
        click.echo(f"These searches are on the MLflow server at {redact_uris(uri)}")
        return
    click.echo(f"MLflow is starting at http://127.0.0.1:{port} (Ctrl-C ends it)")
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    # The URI goes through the environment because other users can read a command line.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, command, {**os.environ, **NO_TELEMETRY, **settings})
