"""`flocktune compare`, `ablate` and an experiment's `resume` from Python."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from flocktune.orchestrator.analysis.summary import Summary
from flocktune.orchestrator.service.api import run_to_the_end
from flocktune.orchestrator.service.experiment_driver import ExperimentDriver
from flocktune.orchestrator.service.progress import Progress


def run_comparison(
    config: str | Path,
    run_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Summary:
    """Search several models on the same splits with the same budget. `overrides` are `--set`'s, by dotted key."""
    return run_to_the_end(_start("compare", config, run_dir, overrides), on_progress)


def run_ablation(
    config: str | Path,
    run_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Summary:
    """Search the config's model whole, and without each of its parts."""
    return run_to_the_end(_start("ablate", config, run_dir, overrides), on_progress)


def resume_experiment(
    run_dir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Summary:
    """Continue or extend the comparison or ablation in a folder."""
    return run_to_the_end(ExperimentDriver.resume(run_dir, overrides or {}), on_progress)


def _start(
    kind: str, config: str | Path, run_dir: str | Path | None, overrides: Mapping[str, Any] | None
) -> ExperimentDriver:
    return ExperimentDriver.start(kind, Path(config), run_dir, overrides or {})
