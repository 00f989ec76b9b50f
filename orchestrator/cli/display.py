"""Shows a running search: a live line on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from flocktune.orchestrator.analysis.tables import counted
from flocktune.orchestrator.service.progress import Progress

_LIVE_INTERVAL, _PLAIN_INTERVAL = 0.25, 10.0


@contextmanager
def progress_display(stream: TextIO, run_dir: str) -> Iterator[Callable[[Progress], None]]:
    console = Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=not stream.isatty())
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    shown_stage, shown_at = "", 0.0

    def show(progress: Progress) -> None:
        nonlocal shown_stage, shown_at
        interval = _LIVE_INTERVAL if stream.isatty() else _PLAIN_INTERVAL
        if progress.stage == shown_stage and time.monotonic() - shown_at < interval:
            return
        with suppress(OSError):  # a closed terminal is no reason to stop a search
            if not shown_stage:
                for line in (f"Run folder: {run_dir}", *progress.notes):
                    console.print(line)
            if stream.isatty():
                live.start()
                live.update(Group(Text(describe(progress)), ProgressBar(1.0, progress.share, width=60)), refresh=True)
            else:
                print(describe(progress), file=stream, flush=True)
        shown_stage, shown_at = progress.stage, time.monotonic()

    try:
        yield show
    finally:
        with suppress(OSError):
            live.stop()


def describe(progress: Progress) -> str:
    parts = [counted(progress.evaluations, "evaluation"), counted(progress.folds, "fold")]
    if progress.best is not None:
        parts.append(f"best {progress.best:.4g}{' (partial)' if progress.best_is_partial else ''}")
    if progress.workers:
        parts.append(f"{progress.busy_workers}/{progress.workers} workers busy")
    if progress.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(progress.seconds_left))} left")
    return f"{progress.stage}: {', '.join(parts)}"
