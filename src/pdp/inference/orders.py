"""Finds the order that a column's type gives its categories."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pdp.features.options import is_number

_MOST_RANKS = 1000


@dataclass
class CategoryOrder:
    """The order of an ordered categorical, as long as all its chunks agree on one."""

    values: tuple[Any, ...] = ()
    _ruled_out: bool = False

    def add(self, column: pa.ChunkedArray) -> None:
        kind = column.type
        if self._ruled_out or column.null_count == len(column):
            return
        if not (pa.types.is_dictionary(kind) and kind.ordered) or not all(
            self._join(chunk.dictionary) for chunk in column.chunks
        ):
            self.values, self._ruled_out = (), True

    def _join(self, entries: pa.Array) -> bool:
        """Takes in one chunk's order. One of the two must hold the other."""
        if len(entries) > _MOST_RANKS or pa.types.is_temporal(entries.type):
            return False
        own = tuple(value for value in entries.to_pylist() if value not in (None, ""))
        shorter, self.values = sorted([self.values, own], key=len)
        rest = iter(self.values)
        plain = all(isinstance(value, str | bool) or is_number(value) for value in own)
        return plain and all(value in rest for value in shorter)
