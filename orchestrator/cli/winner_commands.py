"""`flocktune predict`."""

import json
from pathlib import Path
from typing import Any

import click

from flocktune.orchestrator.cli.options import PATH, json_option
from flocktune.trainer.errors import InputError


@click.command()
@click.argument("run_dir", metavar="DIR", type=PATH)
@click.argument("files", metavar="FILE...", nargs=-1, type=PATH)
@click.option("--text", help="What is said, in place of a .txt file.")
@click.option("--without", multiple=True, metavar="MODALITY", help="Predict without this modality.")
@click.option("--out", type=click.Path(), metavar="FILE", help="Write the predictions to a .csv or .parquet file.")
@click.option(
    "--contributions/--no-contributions",
    default=True,
    help="They take a pass over the rows for each subset of the modalities. [default: compute them]",
)
@json_option
def predict(run_dir: Path, files: tuple[Path, ...], out: str | None, as_json: bool, **options: Any) -> None:
    """Predict with the winner of the search in DIR: probabilities, and each modality's contribution.

    FILE is one .parquet feature table, or videos, sound files, .txt transcripts and folders of OpenPose files.
    Those of one name, such as a.mp4 and a.txt, are one clip, and are extracted as the search's table was.
    """
    from flocktune.orchestrator.serving.classifier import Classifier

    result = Classifier(run_dir).predict(*files, out=out, **options)
    if as_json:
        facts = {name: getattr(result, name) for name in ("classes", "skipped", "notes", "synthetic_data")}
        click.echo(json.dumps({"predictions": result.records(), **facts}))
    elif out:
        click.echo("\n".join([f"Wrote {len(result.ids)} predictions to {out}", *result.notes]))
    else:
        click.echo(result.text())
    if result.skipped:
        raise InputError("\n".join(f"no prediction for {clip}: {cause}" for clip, cause in result.skipped.items()))


COMMANDS = (predict,)
