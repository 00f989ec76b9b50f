"""`flocktune compare` and `ablate`."""

from pathlib import Path
from typing import Any

import click

from flocktune.orchestrator.cli.options import PATH, json_option, resume_option, set_option

_HELP = {
    "compare": """Search several models on the same splits with the same budget.

    They are those in CONFIG's experiment.models, or else its model and the rivals from that model's paper.
    """,
    "ablate": "Search CONFIG's model whole, and without each of its parts and modalities.",
}


def _command(kind: str) -> click.Command:
    @click.command(kind, help=_HELP[kind])
    @click.argument("config", type=PATH)
    @click.option(
        "--run-dir", type=PATH, help="A new or empty folder for the experiment. [default: a new one under runs/]"
    )
    @resume_option
    @set_option
    @json_option
    def run(config: Path, run_dir: Path | None, **options: Any) -> None:
        from flocktune.orchestrator.cli.foreground import run_in_foreground

        run_in_foreground(kind, config, run_dir, **options)

    return run


COMMANDS = tuple(map(_command, _HELP))
