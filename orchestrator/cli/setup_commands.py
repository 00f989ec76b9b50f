"""`flocktune init`, `schema` and `completion`."""

import click

COMMANDS: list[click.Command] = []
