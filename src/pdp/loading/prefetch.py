"""Keeps the splits of the coming windows loaded, within fixed bounds."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from typing import TypeVar

from pdp.background import Workers
from pdp.loading.plan import WINDOWS_PER_SPLIT, BatchWindow

T = TypeVar("T")


def with_splits(
    windows: Iterator[BatchWindow], load: Callable[[int], T], *, threads: int, width: int
) -> Generator[tuple[BatchWindow, list[T]]]:
    """Yields each window with its loaded splits. The list is emptied before the next window.

    ``width`` splits are in use at a time. As many again are made ready, or enough for all threads.
    """
    capacity = width + max(width, threads + 1)
    horizon = WINDOWS_PER_SPLIT * capacity // width + 2
    upcoming: deque[BatchWindow] = deque()
    requests: deque[int] = deque()
    # Both are keyed by epoch and split. The results arrive in the order of ``pending``.
    pending: deque[tuple[int, int]] = deque()
    loaded: dict[tuple[int, int], T] = {}
    with Workers(load, iter(requests.popleft, None), threads) as workers:
        while True:
            upcoming.extend(islice(windows, horizon - len(upcoming)))
            if not upcoming:
                return
            wanted: dict[tuple[int, int], None] = {}
            for distance, window in enumerate(upcoming):
                for split in window.splits:
                    if distance < 2 or len(wanted) < capacity:
                        wanted[window.epoch, split] = None
            loaded = {key: rows for key, rows in loaded.items() if key in wanted}
            known = {*loaded, *pending}
            new = [key for key in wanted if key not in known]
            pending += new
            requests += (split for _, split in new)
            workers.allow(len(new))
            window = upcoming.popleft()
            for split in window.splits:
                while (window.epoch, split) not in loaded:
                    loaded[pending.popleft()] = workers.take()
            splits = [loaded[window.epoch, split] for split in window.splits]
            yield window, splits
            splits.clear()
