"""The threads that keep splits and batches ready, within fixed bounds."""

import atexit
import ctypes
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import torch

from pdp.loading.blocks import Block
from pdp.loading.plan import WINDOWS_PER_SPLIT, Window
from pdp.ops.library import single_threaded

T = TypeVar("T")
R = TypeVar("R")

POLL_SECONDS = 0.1


class Stopped(Exception):
    """Unwinds a thread whose results are no longer wanted."""


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keeps the operators of one of our threads, torch's as well as ours, off a further pool.

    ``torch.set_num_threads`` would change the whole process; OpenMP's setting is per thread.
    """
    if limit := getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None):
        torch.get_num_threads()  # The first call in a thread resets the setting.
        limit(1)
    with single_threaded():
        yield


@contextmanager
def _pool(threads: int, stop: threading.Event) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(threads, thread_name_prefix="pdp-split")
    try:
        yield pool
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _result(future: Future[R], stop: threading.Event) -> R:
    while not future.done():
        wait([future], POLL_SECONDS)
        if stop.is_set():
            raise Stopped
    return future.result()


def in_order(
    work: Callable[[T, threading.Event], R], items: Iterable[T], threads: int
) -> Generator[R]:
    """The result for each item, with a bounded number of them made ahead."""
    stop = threading.Event()
    pending: deque[Future[R]] = deque()
    with _pool(threads, stop) as pool:
        for item in items:
            pending.append(pool.submit(work, item, stop))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def with_blocks(
    windows: Iterator[Window],
    load: Callable[[int, threading.Event], Block],
    *,
    threads: int,
    width: int,
    stop: threading.Event,
) -> Generator[tuple[Window, dict[int, Block]]]:
    """Each window with its processed splits, which are valid until the next is asked for.

    ``width`` splits are in use at a time. As many again are made ready, or enough for all threads.
    """
    capacity = width + max(width, threads + 1)
    horizon = WINDOWS_PER_SPLIT * capacity // width + 2
    upcoming: deque[Window] = deque()
    held: dict[tuple[int, int], Future[Block]] = {}
    with _pool(threads, stop) as pool:
        while True:
            upcoming.extend(islice(windows, horizon - len(upcoming)))
            if not upcoming:
                return
            wanted: dict[tuple[int, int], None] = {}
            for distance, window in enumerate(upcoming):
                for split in window.splits:
                    if distance < 2 or len(wanted) < capacity:
                        wanted[window.epoch, split] = None
            held = {key: future for key, future in held.items() if key in wanted}
            held |= {key: pool.submit(load, key[1], stop) for key in wanted if key not in held}
            window = upcoming.popleft()
            blocks = {split: _result(held[window.epoch, split], stop) for split in window.splits}
            yield window, blocks
            blocks.clear()


class _Producer(threading.Thread):
    def __init__(self, items: Generator[Any], depth: int, stop: threading.Event) -> None:
        super().__init__(name="pdp-batch", daemon=True)
        self.ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._items, self._stopping, self._process = items, stop, os.getpid()
        self._abandoned = False

    def run(self) -> None:
        outcome: BaseException = StopIteration()
        try:
            for item in self._items:
                if self._abandoned:
                    return
                self.ready.put((item, None))
        except BaseException as error:
            outcome = error
        finally:
            self._items.close()
        if not self._abandoned:
            self.ready.put((None, outcome))

    def close(self) -> None:
        if self._process != os.getpid():  # A forked copy has no threads, and maybe locked locks.
            return
        self._abandoned = True
        self._stopping.set()
        # At most one more item is put after this, so the thread cannot block again.
        while not self.ready.empty():
            self.ready.get()
        # The garbage collector can end a pass from one of the pass's own threads.
        if self.is_alive() and not threading.current_thread().name.startswith("pdp-"):
            self.join()


_producers: weakref.WeakSet[_Producer] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    # A thread that is inside an operator when the interpreter ends would abort the process.
    for producer in list(_producers):
        producer.close()


def in_background(items: Generator[T], depth: int, stop: threading.Event) -> Generator[T]:
    """The items, made by a thread that runs at most ``depth`` ahead and ends with the loop."""
    producer = _Producer(items, depth, stop)
    _producers.add(producer)
    try:
        producer.start()
        while True:
            item, outcome = producer.ready.get()
            if isinstance(outcome, StopIteration):
                return
            if outcome is not None:
                raise outcome
            yield item
    finally:
        producer.close()
