"""Options that several commands take."""

import click

set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a setting, such as cluster.workers=4."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
