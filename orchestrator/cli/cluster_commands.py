"""`flocktune submit`, `jobs`, `logs`, `stop` and `doctor`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flocktune.orchestrator.cli import media_commands
from flocktune.orchestrator.cli.options import PATH, address_option, json_option, set_option
from flocktune.orchestrator.remote.order import JOB_COMMAND, Order

if TYPE_CHECKING:
    from flocktune.orchestrator.remote.client import Cluster

_run_dir_option = click.option(
    "--run-dir",
    type=PATH,
    help="A path or s3:// URI that the head can write. [default: a new one under the cluster's FLOCKTUNE_RUNS]",
)


def _cluster(address: str | None) -> Cluster:
    from flocktune.orchestrator.remote.client import Cluster

    return Cluster(address)


class _Submit(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A search needs no word of its own."""
        named = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["search", *args])


@click.group(cls=_Submit, options_metavar="", subcommand_metavar="[COMMAND] CONFIG|DIR [OPTIONS]")
def submit() -> None:
    """Start work on a Ray cluster, and return at once.

    `submit CONFIG` sends a search with its code. `submit DIR` continues what a run folder holds. The options are
    --address URL, --run-dir DIR, --set KEY=VALUE and --json; `submit search --help` describes them.
    """


def _add_submit_command(kind: Any, summary: str) -> None:
    @submit.command(kind, help=summary)
    @click.argument("source", metavar="CONFIG|DIR", type=PATH)
    @address_option
    @_run_dir_option
    @set_option
    @json_option
    def command(
        source: Path, address: str | None, run_dir: Path | None, assignments: tuple[str, ...], as_json: bool
    ) -> None:
        from flocktune.orchestrator.config.loading import parse_overrides

        cluster, overrides = _cluster(address), parse_overrides(assignments)
        if run_dir or source.is_file() or source.suffix.lower() in (".yaml", ".yml", ".json"):
            _show_submission(cluster.submit(source, run_dir, overrides, kind), address, as_json)
        else:
            _show_submission(cluster.resubmit(source, overrides), address, as_json)


_add_submit_command("search", "Submit a search, or continue the one in DIR. The default.")
_add_submit_command("compare", "Submit `flocktune compare`.")
_add_submit_command("ablate", "Submit `flocktune ablate`.")


@submit.command("extract", params=[each for each in media_commands.extract.params if each.name != "address"])
@address_option
@json_option
def submit_extraction(manifest: Path, out: Path, address: str | None, as_json: bool, **options: Any) -> None:
    """Submit `flocktune extract`. Every node must see MANIFEST's files."""
    _show_submission(_cluster(address).submit_extraction(manifest, out, **options), address, as_json)


def _show_submission(submission: dict[str, Any], address: str | None, as_json: bool) -> None:
    lines = [
        f"Submitted {submission['job']}",
        f"{'Table' if submission['kind'] == 'extract' else 'Run folder'}: {submission['run_dir']}",
        *submission["notes"],
        f"Follow it: flocktune logs --follow {submission['job']} --address {address}",
    ]
    click.echo(json.dumps(submission, indent=2) if as_json else "\n".join(lines))


@click.command()
@address_option
@json_option
def jobs(address: str | None, as_json: bool) -> None:
    """List what has been submitted to a cluster."""
    found = _cluster(address).jobs()
    width = max((len(job["job"]) for job in found), default=0)
    lines = [f"{job['job']:<{width}}  {job['kind']:<7}  {job['state']:<11}  {job['run_dir']}" for job in found]
    click.echo(json.dumps({"jobs": found}, indent=2) if as_json else "\n".join(lines) or "No jobs")


@click.command()
@click.argument("target", metavar="JOB|DIR")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends. Ctrl-C leaves the job running.")
@address_option
def logs(target: str, follow: bool, address: str | None) -> None:
    """Print what a submitted job has printed."""
    for text in _cluster(address).logs(target, follow):
        click.echo(text, nl=False)


@click.command()
@click.argument("target", metavar="JOB|DIR")
@address_option
@json_option
def stop(target: str, address: str | None, as_json: bool) -> None:
    """Stop a submitted job. `flocktune submit DIR` continues its search."""
    job = _cluster(address).stop(target)
    click.echo(json.dumps(job, indent=2) if as_json else f"{job['job']}: {job['state']}, in {job['run_dir']}")


@click.command()
@click.argument("config", type=PATH, required=False)
@address_option
@click.option("--run-dir", type=PATH, help="Check that a run folder could be kept here.")
@set_option
@json_option
def doctor(
    config: Path | None, address: str | None, run_dir: Path | None, assignments: tuple[str, ...], as_json: bool
) -> None:
    """Check versions, GPUs, the storage and MLflow from every node, and with CONFIG, its table or code.

    Without an address it checks this machine. The exit status is 1 if a check fails.
    """
    from flocktune.cluster.environment import is_head_address
    from flocktune.orchestrator.config.loading import parse_overrides
    from flocktune.orchestrator.remote.doctor import check_cluster

    overrides = parse_overrides(assignments)
    if address is None or is_head_address(address):
        result = check_cluster(config, run_dir, overrides, address)
    else:
        result = _cluster(address).doctor(config, run_dir, overrides)
    click.echo(json.dumps(result, indent=2) if as_json else _format_checks(result["checks"]))
    sys.exit(0 if result["ok"] else 1)


def _format_checks(checks: list[dict[str, Any]]) -> str:
    lines = []
    for node in dict.fromkeys(each["node"] for each in checks):
        lines.append(node)
        for each in (each for each in checks if each["node"] == node):
            lines.append(f"  {each['result']:<8}{each['check']:<10}{each['detail']}")
            lines += [f"{'':<20}{each['remedy']}"] if each["remedy"] else []
    return "\n".join(lines)


@click.command(JOB_COMMAND, hidden=True)
@click.argument("order")
def run_submitted(order: str) -> None:
    from flocktune.orchestrator.cli.job_entry import carry_out

    carry_out(Order.parse(order))


COMMANDS: list[click.Command] = [submit, jobs, logs, stop, doctor, run_submitted]
