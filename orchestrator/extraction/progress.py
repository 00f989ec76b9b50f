"""Shows an extraction's progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from flocktune.trainer.extraction.collection import ShowProgress

_PLAIN_INTERVAL = 10.0


@contextmanager
def progress_bar() -> Iterator[ShowProgress]:
    on_terminal = sys.stderr.isatty()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not on_terminal)
    task = bar.add_task("Reading the manifest", total=None)
    shown_stage, shown_at = "", time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        nonlocal shown_stage, shown_at
        if stage != shown_stage:
            shown_stage = stage
            bar.reset(task, description=stage, total=total)
        bar.update(task, completed=done)
        if not on_terminal and time.monotonic() - shown_at >= _PLAIN_INTERVAL:
            shown_at = time.monotonic()
            print(f"{stage}: {done} of {total} clips", file=sys.stderr, flush=True)

    with bar:
        yield show
