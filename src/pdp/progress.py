"""A progress bar, shown only on a terminal."""

import sys
from collections.abc import Callable, Generator, Iterable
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
