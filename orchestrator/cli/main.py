"""The commands. Each imports what it needs, so that `--help` and `status` start at once."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import click
from click.core import ParameterSource

from flocktune.cluster.environment import stand_in_home
from flocktune.orchestrator.cli import cluster_commands, media_commands, result_commands, setup_commands
from flocktune.orchestrator.cli.options import PATH, address_option, json_option, set_option
from flocktune.orchestrator.core.redaction import redact, redact_uris
from flocktune.trainer.errors import FlocktuneError, InputError, SearchError

_MODULES = (cluster_commands, media_commands, result_commands, setup_commands)


_OVERVIEW = {
    "Search": {
        "init": "Write a config that fits a feature table",
        "search": "Run a search",
        "resume": "Continue or extend a search or an experiment",
        "status": "Show how far it has come",
    },
    "Results": {
        "report": "Write the result and its charts as one page",
        "ui": "Open MLflow",
        "export": "Write every fold to CSV or Parquet",
        "predict": "Use the winner on clips or a table",
        "evaluate": "Score the winner on another table",
        "explain": "Show what the winner draws on",
    },
    "Cluster": {
        "submit": "Start work on a Ray cluster, and return",
        "jobs": "List what has been submitted",
        "logs": "Print a job's output",
        "stop": "Stop a job",
        "doctor": "Check every node",
    },
    "Data and experiments": {
        "prepare": "List a corpus's clips as a manifest",
        "extract": "Turn a manifest into a feature table",
        "compare": "Search several models alike",
        "ablate": "Search a model without each of its parts",
    },
    "Editors and shells": {"schema": "Print the config's JSON Schema", "completion": "Print a completion script"},
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, summaries in _OVERVIEW.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<10}", summary) for name, summary in summaries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FlocktuneError as error:
            click.echo(f"flocktune: {redact(str(error))}", err=True)
            sys.exit(1 if isinstance(error, SearchError) else 2)
        except OSError as error:
            if error.filename is None:
                raise
            click.echo(redact(f"flocktune: {error.filename}: {error.strerror}"), err=True)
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
    os.environ.update(stand_in_home())


def _add_start_command(kind: str, description: str) -> None:
    folder = "folder, or s3:// URI" if kind == "search" else "folder for the experiment"

    @main.command(kind, help=description)
    @click.argument("config", type=PATH)
    @click.option("--run-dir", type=PATH, help=f"A new or empty {folder}. [default: a new one under runs/]")
    @click.option(
        "--resume",
        "may_resume",
        is_flag=True,
        help="If the run folder holds this already, continue it: for restarted jobs.",
    )
    @set_option
    @json_option
    def start(config: Path, run_dir: Path | None, **options: Any) -> None:
        from flocktune.orchestrator.cli.foreground import run_in_foreground

        run_in_foreground(kind, config, run_dir, **options)


_add_start_command("search", "Run the search that CONFIG describes.")
_add_start_command(
    "compare",
    "Search several models on the same splits with the same budget.\n\n"
    "They are those in CONFIG's experiment.models, or else its model and the rivals from that model's paper.",
)
_add_start_command("ablate", "Search CONFIG's model whole, and without each of its parts and modalities.")


@main.command()
@click.argument("run_dir", metavar="DIR", type=PATH)
@set_option
@json_option
def resume(run_dir: Path, **options: Any) -> None:
    """Continue or extend the search or experiment in DIR, and bring MLflow up to date."""
    from flocktune.orchestrator.cli.foreground import run_in_foreground

    run_in_foreground("resume", None, run_dir, **options)


@main.command()
@click.argument("target", metavar="DIR|JOB", type=PATH)
@address_option
@json_option
def status(target: Path, address: str | None, as_json: bool) -> None:
    """Show how far the search or experiment in DIR, or a submitted JOB, has come."""
    from flocktune.orchestrator.analysis.experiment_summary import status_of
    from flocktune.orchestrator.cli.results import format_summary

    # An address that merely stands in the environment is used only for what this machine can't read.
    if click.get_current_context().get_parameter_source("address") is not ParameterSource.COMMANDLINE:
        with suppress(*((InputError, OSError) if address else ())):
            click.echo(format_summary(status_of(target), as_json))
            return
    from flocktune.orchestrator.remote.client import Cluster

    summary = Cluster(address).status(target)
    if as_json or "name" in summary:
        click.echo(format_summary(cast(Any, summary), as_json))  # the head's summary, with `job`
    else:
        click.echo("\n".join(filter(None, [f"{target}: {summary['state']}", summary["message"]])))


@main.command()
@click.argument("run_dir", metavar="DIR", type=PATH)
@click.argument("file", type=PATH)
def export(run_dir: Path, file: Path) -> None:
    """Write every fold of the search in DIR to a .csv or .parquet FILE."""
    from flocktune.orchestrator.report.export import export_folds

    click.echo(f"Wrote {export_folds(run_dir, file)} rows to {file}")


@main.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default="runs")
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def ui(folder: Path, port: int) -> None:
    """Open MLflow on the store of DIR: a run folder, or a folder of them (by default runs/)."""
    from flocktune.orchestrator.config.uris import is_database
    from flocktune.orchestrator.storage.experiment_folder import first_search_in
    from flocktune.orchestrator.storage.run_folder import RunFolder
    from flocktune.orchestrator.tracking.location import store_of
    from flocktune.orchestrator.tracking.ui import opening_links, ready_store, server_environment

    uri = store_of(first_search_in(folder) or folder)
    if not is_database(uri):
        click.echo(f"These searches are on the MLflow server at {redact_uris(uri)}")
        click.echo("\n".join(opening_links(uri, uri, folder) if uri.startswith("http") else ()))
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"port {port}: {os.strerror(error.errno or 0)}; name another with --port") from None
    ready_store(uri, RunFolder(folder).path)
    click.echo(f"MLflow is starting at http://127.0.0.1:{port} (Ctrl-C ends it)")
    click.echo("\n".join(opening_links(f"http://127.0.0.1:{port}", uri, folder)))
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    os.execve(sys.executable, command, server_environment(uri))
