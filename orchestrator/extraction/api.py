"""`flocktune extract`, from Python."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from flocktune.cluster.workers import PlacementError
from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.extraction.pool import run_on_ray
from flocktune.trainer.extraction.collection import ShowProgress
from flocktune.trainer.extraction.pipeline import Extraction, build_table
from flocktune.trainer.extraction.presets import build_recipe


def extract_features(
    manifest: str | Path,
    out: str | Path,
    *,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    features: Mapping[str, str | Path] | None = None,
    modalities: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
    workers: int | None = None,
    cache: str | Path | None = None,
    max_failed: float = 0.5,
    show: ShowProgress = lambda stage, done, total: None,
) -> Extraction:
    """Writes the manifest's feature table to `out`. Ray starts only if some clip isn't in the cache.

    Raises DataError for bad files or settings, and InputError for a cluster that can't be used.
    """
    if address is not None and not re.fullmatch(r"auto|[\w.:\[\]-]+:\d+", address):
        raise InputError("address must be HOST:PORT of the Ray head, or auto; run flocktune on one of its nodes")
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}; it must be at least 1")
    try:
        return build_table(
            Path(manifest).expanduser(),
            Path(out).expanduser(),
            build_recipe(preset, settings, features, modalities),
            runner=partial(run_on_ray, address=address, workers=workers),
            columns=columns,
            cache=Path(cache).expanduser() if cache else None,
            max_failed=max_failed,
            show=show,
        )
    except PlacementError as error:
        raise InputError(str(error)) from None
