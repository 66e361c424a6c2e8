"""The bar that counts epochs on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def epoch_bar(done: int, total: int | None, show: bool | None) -> Iterator[Callable[[], None]]:
    """Yields what to call after each epoch. With `show` None, it shows only on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    columns = [
        progress.TextColumn("epoch"),
        progress.MofNCompleteColumn(),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    ]
    # What the job prints stays on standard output, unless that is the same terminal.
    shares_screen = sys.stdout is not None and sys.stdout.isatty()
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, redirect_stdout=shares_screen) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda: bar.advance(task)
