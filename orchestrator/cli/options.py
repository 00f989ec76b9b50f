"""Options that several commands take."""

from pathlib import Path

import click

from flocktune.orchestrator.cli.completion import complete_setting

PATH = click.Path(path_type=Path)  # also for an s3:// URI, which `location` recognizes in a Path

set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    shell_complete=complete_setting,
    help="Override a setting, such as cluster.workers=4.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
address_option = click.option(
    "--address", envvar="FLOCKTUNE_ADDRESS", show_envvar=True, metavar="URL", help="The cluster: http://HEAD:8265."
)
