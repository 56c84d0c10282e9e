"""Reuses the memory of large results that one thread makes and another lets go.

malloc keeps a heap for each thread, and each grows to the most that it ever held, gaps included.
Over a long pass that adds up to far more than was in use at any one time.
"""

import math
import mmap
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numpy as np
import torch

from pdp.ops.library import empty_output

_LEAST_BYTES = 1 << 20


class Recycler:
    """A pool of memory regions. It holds no more of them than were ever in use at once."""

    def __init__(self) -> None:
        self._idle: list[mmap.mmap] = []
        self._taking = threading.Lock()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this thread's calls of ``lasting_output`` take their memory from this pool."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def take(self, size: int) -> torch.Tensor:
        """Returns uninitialised bytes, which go back to the pool when their last view is freed."""
        region = self._region(size)
        array = np.frombuffer(region, np.uint8, size)
        weakref.finalize(array, _give_back, weakref.ref(self), region).atexit = False
        return torch.from_numpy(array)

    def _region(self, size: int) -> mmap.mmap:
        with self._taking:
            if idle := sorted(self._idle, key=len):
                region = next((region for region in idle if len(region) >= size), idle[-1])
                self._idle.remove(region)
                if len(region) >= size:
                    return region
        # The next result may be a little larger, and pages cost nothing until they are touched.
        region = mmap.mmap(-1, size + size // 8, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # Not every system has huge pages.
            region.madvise(mmap.MADV_HUGEPAGE, 0, size)
        return region


def _give_back(owner: "weakref.ref[Recycler]", region: mmap.mmap) -> None:
    # This takes no lock, because the garbage collector may call it in the thread that holds it.
    if (recycler := owner()) is not None:
        recycler._idle.append(region)


_active: ContextVar[Recycler | None] = ContextVar("recycler", default=None)


def lasting_output(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """As ``empty_output``, for a result that outlives the call which fills it."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_BYTES or (recycler := _active.get()) is None:
        return empty_output(shape, dtype)
    return recycler.take(size).view(dtype).view(shape)
