"""A progress bar, shown only on a terminal."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from pdp.sources.dataset import Dataset

T = TypeVar("T")

# Less than this is over before a bar could be read.
_LEAST_ROWS = 100_000


def tracked(
    items: Iterable[T], title: str, dataset: Dataset, rows_in: Callable[[T], int]
) -> Generator[T, None, None]:
    """Yields the items, and shows how many of the data's rows they have covered."""
    terminal = sys.stderr is not None and sys.stderr.isatty()
    total = dataset.estimated_rows() if terminal else 0
    if total is not None and total < _LEAST_ROWS:
        yield from items
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} rows"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        for item in items:
            yield item
            bar.advance(task, rows_in(item))


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows its text beside the time so far, on a terminal or a notebook."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as line:
        task = line.add_task("Training", total=None)
        yield lambda text: line.update(task, description=text)
