"""`flocktune search` and `flocktune resume` from Python."""

import signal
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from flocktune.orchestrator.analysis.summary import Summary
from flocktune.orchestrator.service.driver import Driver
from flocktune.orchestrator.service.progress import Progress
from flocktune.orchestrator.service.threaded import GRACE_SECONDS, ThreadedDriver


def run_search(
    config: str | Path,
    run_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Summary:
    """Run the search that a config file describes. `overrides` are `--set`'s, by dotted key."""
    return run_to_the_end(Driver.start(Path(config), run_dir, overrides or {}), on_progress)


def resume_search(
    run_dir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Summary:
    """Continue or extend the search in a run folder."""
    return run_to_the_end(Driver.resume(run_dir, overrides or {}), on_progress)


def run_to_the_end(driver: ThreadedDriver, on_progress: Callable[[Progress], None]) -> Summary:
    """Ctrl-C ends the search in good order, and is then raised as usual."""
    if threading.current_thread() is not threading.main_thread():
        return driver.run(on_progress)
    previous = signal.signal(signal.SIGINT, lambda *_: driver.interrupt(GRACE_SECONDS))
    try:
        summary = driver.run(on_progress)
    finally:
        signal.signal(signal.SIGINT, previous)
    if summary["state"] == "interrupted":
        raise KeyboardInterrupt
    return summary
