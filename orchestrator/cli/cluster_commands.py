"""`flocktune submit`, `jobs`, `logs`, `stop` and `doctor`."""

import click

COMMANDS: list[click.Command] = []
