"""The work on one split: read, filter, transform.

It depends on no epoch, seed or rank, so it gives the same result in any thread or on any machine.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import DataError, OptionError, PdpError
from pdp.loading.blocks import Block
from pdp.loading.errors import MissingFileError
from pdp.loading.filtering import KeptRows, RowFilter, span
from pdp.pipeline import Pipeline
from pdp.pipeline.history import History, Past
from pdp.sources.dataset import Chunk, Split
from pdp.sources.memory.frames import serialized
from pdp.tensors.batch import Batch

RETRIES = 3
_FIRST_PAUSE = 0.25
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)

Postprocessor = Callable[[Batch], Batch]


@dataclass(frozen=True, kw_only=True)
class Task:
    """One split, and how to read it.

    Attributes:
        source: The number of the source that it belongs to.
        columns: What the preprocessor needs.
        position: The index of its first row in its source, if that matters.
        rows: How many rows the filter was found to keep, once that is known.
        threads: Whether the work may spread over several threads.
        past: For time series, what its entities remember from earlier splits.
    """

    split: Split
    source: int = 0
    columns: tuple[str, ...]
    position: int | None = None
    rows: int | None = None
    retries: int = RETRIES
    threads: bool = False
    past: Past | None = None

    @property
    def place(self) -> str:
        """Names the split's first row in a message."""
        return Chunk(None, self.split.origin, getattr(self.split, "first_row", 0)).place(0)

    def read(self, columns: Sequence[str], stop: threading.Event | None = None) -> Chunk:
        """Reads the split, trying again after errors that may pass."""
        origin = self.split.origin
        for attempt in itertools.count():
            try:
                return self.split.read(list(dict.fromkeys(columns)), threads=self.threads)
            except _LASTING as error:
                raise MissingFileError(f"{origin} cannot be opened: {error}.") from error
            except OSError as error:
                pause = _FIRST_PAUSE * 2**attempt
                if attempt >= self.retries or (stop or threading.Event()).wait(pause):
                    raise DataError(
                        f"Reading from {self.place} failed {attempt + 1} times, last with: "
                        f"{error}. Check the storage, or raise retries."
                    ) from error
        raise AssertionError


@dataclass(frozen=True)
class RawRows:
    """Rows that are read and filtered, and the index of each in its source if that matters.

    For time series, ``unfiltered`` has the split's dropped rows too, since they are history.
    """

    chunk: Chunk
    positions: Tensor | None
    unfiltered: "RawRows | None" = None

    @property
    def nbytes(self) -> int:
        return self.chunk.table.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of a table would otherwise take all the other rows along.
        bare = replace(self.chunk, table=None)
        positions = None if self.positions is None else self.positions.numpy()
        return _revive_rows, (bare, serialized(self.chunk.table), positions, self.unfiltered)


def _revive_rows(bare: Chunk, table: pa.Buffer, positions: Any, unfiltered: Any) -> RawRows:
    chunk = replace(bare, table=pa.ipc.open_stream(table).read_all())
    return RawRows(chunk, None if positions is None else torch.tensor(positions), unfiltered)


@dataclass(frozen=True)
class Reading:
    """The first half of the work. ``filters`` holds one filter per source, or none."""

    filters: tuple[RowFilter, ...]

    def count(self, task: Task, stop: threading.Event | None = None) -> int:
        """How many rows the filter keeps."""
        keep = self.filters[task.source]
        return len(keep.kept(task.read(keep.columns, stop)))

    def read(self, task: Task, stop: threading.Event | None = None) -> RawRows:
        if not self.filters:
            rows = None if task.position is None else torch.arange(task.split.rows) + task.position
            return RawRows(task.read(task.columns, stop), rows)
        keep = self.filters[task.source]
        chunk = task.read((*task.columns, *keep.columns), stop)
        kept = keep.kept(chunk)
        if len(kept) != task.rows:
            raise DataError(
                f"The filter kept {task.rows:,} of {span(chunk)} at first, and now {len(kept):,}. "
                "It must give a row the same answer every time: to sample, hash an id column."
            )
        rows = None if task.position is None else torch.from_numpy(kept + task.position)
        unfiltered = None if task.past is None else RawRows(chunk, torch.from_numpy(kept))
        return RawRows(KeptRows.of(chunk, task.columns, kept), rows, unfiltered)


@dataclass(frozen=True)
class Work:
    """All of the work."""

    reading: Reading
    pipeline: Pipeline
    postprocessors: tuple[Postprocessor, ...]
    history: History | None = None

    def process(self, task: Task, stop: threading.Event | None = None) -> Block:
        return self.transform(self.reading.read(task, stop), task.past)

    def transform(self, rows: RawRows, past: Past | None = None) -> Block:
        chunk = rows.chunk
        try:
            if self.history is None or past is None:
                batch = self.pipeline.transform(chunk, rows.positions)
            else:
                whole = rows.unfiltered or RawRows(chunk, None)
                batch = self.history.transform(
                    chunk, rows.positions, past, whole.chunk, whole.positions
                )
        except Exception as error:
            if not isinstance(error, PdpError):
                error.add_note(f"It happened in {span(chunk)}.")
            raise
        for step in self.postprocessors:
            batch = _postprocessed(step, batch, chunk)
        return Block.of(batch, chunk.place(0))


def _postprocessed(step: Postprocessor, batch: Batch, chunk: Chunk) -> Batch:
    name = getattr(step, "__qualname__", type(step).__name__)
    try:
        with torch.no_grad():
            result = step(batch)
    except Exception as error:
        raise DataError(
            f"The postprocessor {name} failed on {span(chunk)} with {type(error).__name__}: {error}"
        ) from error
    if not isinstance(result, Batch) or len(result) != len(chunk.table):
        got = f"{len(result):,} rows" if isinstance(result, Batch) else repr(type(result).__name__)
        raise OptionError(
            f"Loader: the postprocessor {name} must return a Batch of the {len(chunk.table):,} "
            f"rows that it is given, but it returned {got}. Use filter to drop rows."
        )
    return result
