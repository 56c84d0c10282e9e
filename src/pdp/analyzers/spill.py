"""Holds counts on disk, sorted into shards by a hash, so that a few shards can be read at once."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdp.errors import FileError

SHARDS = 1 << 12

Arrays = tuple[NDArray[Any], ...]


class _File:
    """A temporary file without a name, which vanishes with the last run in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, array: NDArray[Any]) -> int:
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(array.data)
            self._file.flush()
        return start

    def read(self, start: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        array = np.empty(count, dtype)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(array.data)
        return array


# One file for each process, since a fit of many columns would run out of file descriptors.
_files: weakref.WeakValueDictionary[int, _File] = weakref.WeakValueDictionary()


class Run:
    """Arrays on disk that never change.

    Args:
        arrays: Each in the order of the shards.
        bounds: For each array, where each shard starts and where the last one ends.
    """

    def __init__(self, arrays: Arrays, bounds: Arrays) -> None:
        self.bounds, self._dtypes = bounds, [array.dtype for array in arrays]
        try:
            self._file = _files.get(os.getpid()) or _files.setdefault(os.getpid(), _File())
            self._starts = list(map(self._file.append, arrays))
        except OSError as error:
            raise FileError(
                f"The counts of a vocabulary could not be written to {tempfile.gettempdir()}: "
                f"{error.strerror}. Make room there, or set TMPDIR to a folder that has more."
            ) from error

    def read(self, first: int = 0, end: int = SHARDS) -> Arrays:
        """The part of each array that belongs to some shards."""
        return tuple(
            self._file.read(start + own[first] * dtype.itemsize, own[end] - own[first], dtype)
            for start, own, dtype in zip(self._starts, self.bounds, self._dtypes, strict=True)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.read(), self.bounds)


def by_shards(runs: Sequence[Run], size: int) -> Iterator[list[Arrays]]:
    """Reads all runs, a few shards at a time, so that the last arrays have about ``size`` items."""
    before = sum(run.bounds[-1] for run in runs)
    cuts = np.searchsorted(before, np.arange(size, before[-1], size))  # type: ignore[index]
    for first, end in pairwise(np.unique([0, *cuts, SHARDS]).tolist()):
        yield [run.read(first, end) for run in runs]
