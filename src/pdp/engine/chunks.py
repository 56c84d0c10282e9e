"""Chunks made from a chunk, whose rows it still names."""

from dataclasses import dataclass
from typing import Any

from pdp.sources.dataset import Chunk


def slice_chunk(chunk: Chunk, start: int, rows: int) -> Chunk:
    table, first_row = chunk.table.slice(start, rows), chunk.first_row + start
    return _Slice(table, chunk.origin, first_row, chunk, start, context=chunk.context)


@dataclass(frozen=True)
class _Slice(Chunk):
    """Leaves naming a row to the whole chunk, whose rows may have been filtered."""

    whole: Any = None
    start: int = 0

    def place(self, row: int) -> str:
        return self.whole.place(self.start + row)
