"""Runs work in threads, ahead of the loop that consumes it.

Python threads only overlap reading with computing. They belong to one loop and end with it, so no
pool exists that a forked child could inherit half of.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from pdp.errors import PdpError

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 0.05
_END = object()


class Stopped(BaseException):
    """Unwinds background work whose result is no longer wanted. It never reaches the consumer."""


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], *, threads: int, ahead: int | None = None
) -> Generator[R]:
    """Yields ``work(item)`` for each item in order, computed by background threads.

    The threads also draw the items, one at a time, so ``items`` may read a file. An error from
    either is raised where its result would have come. The threads start at the first ``next``.
    Closing the generator waits for them to end, and closes ``items`` if that is a generator.

    Args:
        work: The function to apply. Several threads call it at once.
        items: Its arguments.
        threads: The number of threads.
        ahead: The most items that are drawn and not yet yielded. By default ``threads``.
    """
    with Workers(work, items, threads) as workers:
        workers.allow(ahead or threads)
        while (result := workers.take()) is not _END:
            workers.allow(1)
            yield result
            del result


def pause(seconds: float = 0.0) -> None:
    """Sleeps. In background work, raises ``Stopped`` as soon as the consumer has left."""
    deadline = time.monotonic() + seconds
    while not any(workers.closed for workers in _enclosing()):
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(left, _POLL_SECONDS))
    raise Stopped


class Lock:
    """A lock that is free in a forked child and in a pickled copy, whoever held the original."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


class Workers:
    """The threads of one ``map_ahead``, for a consumer that decides itself how far they run ahead.

    They signal through ``SimpleQueue`` alone, because the garbage collector may close them from
    any thread at any moment, and its ``put`` is reentrant.
    """

    def __init__(self, work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> None:
        self.closed = False
        self._work, self._items = work, iter(items)
        self._process, self._outer = os.getpid(), _enclosing()
        self._drawing, self._exhausted = threading.Lock(), False
        # A thread takes a permit for each item, and queues a slot that its outcome will fill.
        self._permits: SimpleQueue[None] = SimpleQueue()
        self._slots: SimpleQueue[SimpleQueue[tuple[Any, BaseException | None]]] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name="pdp-background", daemon=True)
            for _ in range(threads)
        ]
        self._serving = 0

    def __enter__(self) -> Self:
        _started.add(self)
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def allow(self, count: int) -> None:
        """Lets the threads draw this many more items."""
        for _ in range(count):
            self._permits.put(None)

    def take(self) -> Any:
        """Waits for the next result, which is ``_END`` after the last."""
        if self._process != os.getpid():
            raise PdpError(
                "This loop over the data began before the process forked, and its threads stayed "
                "in the parent. Start a new loop in the child."
            )
        pause()
        result, error = self._slots.get().get()
        if error is not None:
            try:
                raise error
            finally:
                del error  # Its traceback holds this frame, which would make a cycle.
        return result

    def close(self) -> None:
        if self._process != os.getpid():
            return
        self.closed = True
        self.allow(1)
        # This wakes a consumer in a daemon thread when the interpreter exits.
        self._new_slot().put((None, SystemExit()))
        if self not in _enclosing():
            for thread in self._threads:
                if thread.is_alive():
                    thread.join()

    def _new_slot(self) -> "SimpleQueue[tuple[Any, BaseException | None]]":
        slot: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._slots.put(slot)
        return slot

    def _serve(self) -> None:
        _thread.enclosing = (*self._outer, self)
        with self._drawing:
            self._serving += 1
        while self._do_one():
            pass
        with self._drawing:
            self._serving -= 1
            # The last thread closes the items, because work in progress may still use their file.
            if not self._serving and isinstance(self._items, Generator):
                self._items.close()

    def _do_one(self) -> bool:
        """Draws one item and works on it. Returns whether there may be more."""
        with self._drawing:
            if not (self.closed or self._exhausted):
                self._permits.get()
            if self.closed or self._exhausted:
                return False
            slot = self._new_slot()
            try:
                item = next(self._items)
            except BaseException as error:
                self._exhausted = True
                slot.put((_END, None if isinstance(error, StopIteration) else error))
                return False
        try:
            slot.put((self._work(item), None))
        except BaseException as error:
            slot.put((None, error))
        return True


_thread = threading.local()
_started: weakref.WeakSet[Workers] = weakref.WeakSet()


def _enclosing() -> tuple[Workers, ...]:
    """The workers that this thread belongs to, and those whose threads consume their results."""
    return getattr(_thread, "enclosing", ())


@atexit.register
def _close_all() -> None:
    # A thread that is inside an operator when the interpreter ends would abort the process.
    for workers in list(_started):
        workers.close()
