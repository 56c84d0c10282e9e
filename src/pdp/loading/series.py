"""Prepares time series so that each split can be processed without the splits before it."""

import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from multiprocessing import context, reduction
from typing import Any, NamedTuple

from pdp.engine.history import History, Past, WindowOutputs
from pdp.engine.stores import Outputs, Role, Stores
from pdp.errors import FileError
from pdp.loading.raw import RawRows
from pdp.schema import Output
from pdp.sources.dataset import CHUNK_ROWS, Chunk

_MOST_BYTES_IN_MEMORY = 32 << 20
# Each step of the scan copies the past of its entities, so a large past makes small steps slow.
_LARGE_PAST_BYTES = 1 << 20


class SeriesContext(NamedTuple):
    """The earlier rows that a split's time series need, or their outputs if those are smaller."""

    past: Past | None = None
    outputs: WindowOutputs = WindowOutputs()

    def series(self, history: History, chunk: Chunk) -> WindowOutputs:
        """Returns the outputs of the time series for all rows of the split."""
        if self.past is None:
            return self.outputs
        return history.series(chunk, self.past)


def row_bytes(outputs: Sequence[Output]) -> int:
    """Estimates the size of one row of these outputs, leaving out lists of varying length."""
    return sum(output.width * (4 if output.cardinality is None else 8) for output in outputs)


def series_contexts(history: History, splits: Iterator[RawRows]) -> Iterator[SeriesContext]:
    """Yields the context of each split of one source, given the unfiltered splits in order.

    Rows may be in any order within a split. One that is earlier than a row of its entity in an
    earlier split is a ``DataError``.
    """
    width, stores, wants_outputs = history.row_bytes, Stores(history.layouts, Role.SCAN), False
    group: list[RawRows] = []
    most_rows = 0

    def groups() -> Iterator[Chunk]:
        """Joins small splits up to ``most_rows``, which the loop below sets after each group."""
        for split in splits:
            rows = sum(len(part.chunk.table) for part in (*group, split))
            if group and (rows > most_rows or split.kind() != group[0].kind()):
                yield RawRows.joined(group).chunk
                group.clear()
            group.append(split)
        if group:
            yield RawRows.joined(group).chunk

    for chunk in groups():
        # Where the outputs were smaller than the past, they are likely to be so again.
        outputs = history.follow(stores, chunk, remember=True) if wants_outputs else None
        if outputs is None:
            stores.run(history.run, chunk, remember=True, outputs=Outputs.NONE)
        past_bytes, start = stores.replaced_bytes(), 0
        wants_outputs = past_bytes > width * len(chunk.table)
        if len(group) == 1 and not wants_outputs:
            yield SeriesContext(stores.frozen(replaced=True))
        else:
            outputs = outputs or history.series(chunk, stores.frozen(replaced=True))
            for stop in itertools.accumulate(len(part.chunk.table) for part in group):
                yield SeriesContext(outputs=outputs.take(slice(start, stop)))
                start = stop
        most_rows = min(CHUNK_ROWS, past_bytes // width) if past_bytes > _LARGE_PAST_BYTES else 0


class ContextStore:
    """Holds the context of each split: the first few in memory, the rest in a temporary file."""

    def __init__(self) -> None:
        self._entries: dict[int, bytes | slice] = {}
        self._bytes_in_memory = 0
        self._descriptor: int | None = None

    def __setitem__(self, split: int, value: SeriesContext) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        if self._bytes_in_memory + len(data) <= _MOST_BYTES_IN_MEMORY:
            self._entries[split] = data
            self._bytes_in_memory += len(data)
            return
        try:
            if self._descriptor is None:
                with tempfile.TemporaryFile(prefix="pdp-") as unnamed:
                    self._own(os.dup(unnamed.fileno()))
            assert self._descriptor is not None
            with open(self._descriptor, "ab", closefd=False) as file:
                file.write(data)
                self._entries[split] = slice(file.tell() - len(data), file.tell())
        except OSError as error:
            raise FileError(
                f"The loader cannot write its time series to {tempfile.gettempdir()}: "
                f"{error.strerror}. Point TMPDIR to a larger disk, or sort the data by entity."
            ) from error

    def __getitem__(self, split: int) -> SeriesContext:
        return pickle.loads(self._read(self._entries[split]))

    def _read(self, entry: bytes | slice) -> bytes:
        if isinstance(entry, bytes):
            return entry
        assert self._descriptor is not None
        # Forked workers share the file's offset, which pread does not use. It reads at most 2 GiB.
        starts = range(entry.start, entry.stop, 1 << 30)
        return b"".join(
            os.pread(self._descriptor, min(1 << 30, entry.stop - at), at) for at in starts
        )

    def _own(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    def __getstate__(self) -> tuple[dict[int, Any], Any]:
        # A spawned worker inherits the file. Any other copy may outlive it, so it takes the bytes.
        if self._descriptor is not None and context.get_spawning_popen() is not None:
            return self._entries, reduction.DupFd(self._descriptor)
        return {split: self._read(entry) for split, entry in self._entries.items()}, None

    def __setstate__(self, state: tuple[dict[int, Any], Any]) -> None:
        self._entries, inherited = state
        if inherited is not None:
            self._own(inherited.detach())
