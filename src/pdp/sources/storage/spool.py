"""Random access to what can only be decoded from its start, by way of temporary files.

A compressed text file or a huge Parquet row group has many splits, but no way to seek to one.
Decoding from the start for each would take quadratic time, so a process keeps the pieces that it
passes. The files have no names, and vanish with the process however it ends.
"""

import atexit
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable
from itertools import islice

import pyarrow as pa

from pdp.background import Lock
from pdp.sources.storage.store import changed_error

MOST_BYTES = 16 << 30
_MOST_FILES = 128
_MOST_DECODERS = 4

Pieces = Generator[pa.Buffer]


class _Spool:
    def __init__(self) -> None:
        self.lock = Lock()
        self.ends = [0]
        self.decoder: Pieces | None = None
        self._descriptor, name = tempfile.mkstemp(prefix="pdp-")
        os.unlink(name)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "_descriptor"):
            close(self._descriptor)

    def piece(self, index: int, decode: Callable[[], Pieces]) -> pa.Buffer:
        if index + 1 >= len(self.ends):
            with self.lock:
                self._fill(index, decode)
        start, stop = self.ends[index : index + 2]
        buffer = pa.allocate_buffer(stop - start)
        view = memoryview(buffer)
        while view:
            view = view[os.preadv(self._descriptor, [view], stop - len(view)) :]
        return buffer

    def _fill(self, index: int, decode: Callable[[], Pieces]) -> None:
        if (needed := index + 2 - len(self.ends)) <= 0:
            return
        # After an error the decoder is dropped, and the next try starts a new one.
        decoder, self.decoder = self.decoder, None
        passed = 0 if decoder else len(self.ends) - 1
        decoder = decoder or decode()
        for piece in islice(decoder, passed, passed + needed):
            view, stop = memoryview(piece), self.ends[-1] + len(piece)
            while view:
                view = view[os.pwrite(self._descriptor, view, stop - len(view)) :]
            self.ends.append(stop)
        if index + 1 >= len(self.ends):
            raise changed_error("A file")
        self.decoder = decoder


_spools: OrderedDict[Hashable, _Spool] = OrderedDict()
_lock = Lock()
_inherited: list[object] = []


def spooled(key: Hashable, index: int, decode: Callable[[], Pieces]) -> pa.Buffer:
    """The piece of this index among those that ``decode`` yields. ``key`` names the series."""
    with _lock:
        if key not in _spools:
            _make_room()
            _spools[key] = _Spool()
        _spools.move_to_end(key)
        spool = _spools[key]
        for idle in [other for other in _spools.values() if other.decoder][:-_MOST_DECODERS]:
            idle.decoder = None
    return spool.piece(index, decode)


def _make_room() -> None:
    used = sum(spool.ends[-1] for spool in _spools.values())
    budget = min(MOST_BYTES, (shutil.disk_usage(tempfile.gettempdir()).free + used) // 4)
    while _spools and (used > budget or len(_spools) >= _MOST_FILES):
        used -= _spools.popitem(last=False)[1].ends[-1]


def _after_fork() -> None:
    # Closing the parent's decoders here could move the file positions that it relies on.
    _inherited.extend(_spools.values())
    _spools.clear()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_spools.clear)
