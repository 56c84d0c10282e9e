"""Rows that have been read but not preprocessed, and how to select among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pdp.engine.history import WindowOutputs
from pdp.loading.picking import PART
from pdp.sources.casts import plain
from pdp.sources.dataset import Chunk
from pdp.sources.filtering import Indices
from pdp.sources.memory.frames import serialized


@dataclass(frozen=True)
class _PickedChunk(Chunk):
    """Rows picked from other chunks. Messages still name each row by its place in its file."""

    sources: tuple[Chunk, ...] = field(kw_only=True)
    picks: Indices = field(kw_only=True)

    @classmethod
    def of(cls, chunk: Chunk) -> "_PickedChunk":
        if isinstance(chunk, cls):
            return chunk
        sources, picks = (replace(chunk, table=None),), np.arange(len(chunk.table))
        return cls(chunk.table, chunk.origin, chunk.first_row, sources=sources, picks=picks)

    def place(self, row: int) -> str:
        if not len(self.picks):
            return self.sources[0].place(0)
        source, row = divmod(int(self.picks[row]), PART)
        return self.sources[source].place(row)


@dataclass(frozen=True)
class RawRows:
    """Rows, with everything else that the preprocessor needs to know about each.

    Attributes:
        chunk: The cells.
        positions: For training rows, the index of each in its source.
        series: The outputs of the time series, once they have been computed.
        unfiltered: Until then, the whole split, because rows that a filter drops are still history.
            Its ``positions`` are the indices of the kept rows.
    """

    chunk: Chunk
    positions: Indices | None = None
    series: WindowOutputs = field(default_factory=WindowOutputs)
    unfiltered: "RawRows | None" = None

    @property
    def nbytes(self) -> int:
        return self.chunk.table.nbytes + self.series.nbytes

    @property
    def place(self) -> str:
        return self.chunk.place(0)

    def take(self, rows: Indices, *, decode: bool) -> "RawRows":
        """Copies these rows. ``decode`` drops dictionaries, which can be far larger."""
        chunk = _PickedChunk.of(self.chunk)
        table = plain(chunk.table, decode=False).take(rows)
        return RawRows(
            replace(chunk, table=plain(table, decode=decode), picks=chunk.picks[rows]),
            None if self.positions is None else self.positions[rows],
            self.series.take(rows),
        )

    def contiguous(self) -> "RawRows":
        """Puts each column in one array. Otherwise Arrow would join them in every ``take``."""
        table = self.chunk.table
        pieces = any(column.num_chunks > 1 for column in table.columns)
        table = plain(table, decode=pieces).combine_chunks()
        return replace(self, chunk=replace(_PickedChunk.of(self.chunk), table=table))

    def kind(self) -> tuple[bytes, bool]:
        """A key that is equal for rows that can be concatenated."""
        return self.chunk.table.schema.serialize().to_pybytes(), self.positions is None

    @staticmethod
    def joined(parts: Sequence["RawRows"]) -> "RawRows":
        """Concatenates rows of one ``kind``."""
        if len(parts) == 1:
            return parts[0]
        sources: list[Chunk] = []
        picks = []
        for chunk in (_PickedChunk.of(part.chunk) for part in parts):
            picks.append(chunk.picks + len(sources) * PART)
            sources += chunk.sources
        table = pa.concat_tables(part.chunk.table for part in parts)
        positions = [part.positions for part in parts if part.positions is not None]
        return RawRows(
            _PickedChunk(table, sources=tuple(sources), picks=np.concatenate(picks)),
            np.concatenate(positions) if positions else None,
            WindowOutputs.joined([part.series for part in parts]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice of a table would send the rest of the table too.
        bare, table = replace(self.chunk, table=None), serialized(self.chunk.table)
        return _revive, (bare, table, self.positions, self.series, self.unfiltered)


def _revive(bare: Chunk, table: pa.Buffer, *fields: Any) -> RawRows:
    return RawRows(replace(bare, table=pa.ipc.open_stream(table).read_all()), *fields)


def gather(parts: Sequence[RawRows], picks: Indices) -> tuple[list[RawRows], Indices]:
    """Copies the picked rows into one part per kind. Returns the parts and the new picks."""
    if not len(picks):
        return [parts[0].take(picks, decode=True)], picks
    owners, rows = np.divmod(picks, PART)
    order = np.argsort(owners, kind="stable")
    used, starts = np.unique(owners[order], return_index=True)
    groups: dict[object, list[tuple[RawRows, Indices]]] = {}
    for owner, places in zip(used, np.split(order, starts[1:]), strict=True):
        taken = parts[owner].take(rows[places], decode=True)
        groups.setdefault(taken.kind(), []).append((taken, places))
    moved = np.empty_like(picks)
    for number, group in enumerate(groups.values()):
        places = np.concatenate([places for _, places in group])
        moved[places] = number * PART + np.arange(len(places))
    joined = (RawRows.joined([taken for taken, _ in group]) for group in groups.values())
    return [part.contiguous() for part in joined], moved
