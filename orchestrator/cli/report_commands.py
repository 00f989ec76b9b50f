"""`flocktune report`."""

from pathlib import Path

import click


@click.command()
@click.argument("run_dir", metavar="DIR", type=click.Path(path_type=Path))
def report(run_dir: Path) -> None:
    """Write report.html into DIR: the result of its search, running or not, and how it got there."""
    from flocktune.orchestrator.report.page import write_report

    click.echo(write_report(run_dir))


COMMANDS: list[click.Command] = [report]
