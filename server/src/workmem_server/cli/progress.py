"""A progress bar on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(title: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances it."""
    if not (shown and sys.stderr.isatty()):
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Bound to the real stream now, since the bar replaces sys.stderr to keep remarks above itself.
    with Progress(console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
