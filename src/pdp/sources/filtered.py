"""The rows of a dataset that pass a filter, which is applied as they are read."""

import hashlib
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from pdp.sources.casts import plain
from pdp.sources.dataset import Chunk, Dataset, Layout, Split
from pdp.sources.filtering import Condition, RowFilter, check_filter, expression_digest


class Filtered(Dataset):
    """It serves a fit. The ``rows`` of its splits are those before the filter.

    Args:
        shown: The columns that the filter sees, or None for the default.
    """

    def __init__(self, whole: Dataset, condition: Condition, shown: Sequence[str] | None) -> None:
        self._whole, self.source = whole, getattr(whole, "source", None)
        check_filter("fit", condition, shown)
        named = [name for name in whole.column_names if name]
        self._filter = RowFilter.of(condition, shown, whole, named)

    @property
    def column_names(self) -> Sequence[str]:
        return self._whole.column_names

    def has_column(self, name: str) -> bool:
        return self._whole.has_column(name)

    def chunks(self, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        with closing(self._whole.chunks(_needed(self._filter, columns))) as chunks:  # type: ignore[type-var]
            yield from (_passing(chunk, self._filter, columns) for chunk in chunks)

    def splits(self) -> Sequence[Split]:
        return [_FilteredSplit(s, self._filter, s.rows, s.origin) for s in self._whole.splits()]

    def estimated_rows(self) -> None:
        return None

    def fingerprint(self) -> str:
        own = expression_digest(self._filter.condition) or repr(self._filter)
        return hashlib.sha256((self._whole.fingerprint() + own).encode()).hexdigest()

    def describe(self, most: int | None = None) -> Sequence[Layout]:
        return self._whole.describe(most)


def _needed(keep: RowFilter, columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*columns, *keep.columns]))


def _passing(chunk: Chunk, keep: RowFilter, columns: Sequence[str]) -> Chunk:
    return KeptChunk.of(chunk, keep.reading(columns).kept(chunk), columns)


@dataclass(frozen=True)
class KeptChunk(Chunk):
    """Some rows of a chunk, which it names by their places in the file."""

    whole: Any = None
    picks: Any = None

    @classmethod
    def of(cls, chunk: Chunk, picks: Any, columns: Sequence[str] | None = None) -> "KeptChunk":
        table = plain(chunk.table, decode=False)
        table = table.take(picks) if table.num_columns else table.slice(0, len(picks))
        table = table if columns is None else table.select(list(columns))
        return cls(table, chunk.origin, chunk.first_row, replace(chunk, table=None), picks)

    def place(self, row: int) -> str:
        return self.whole.place(int(self.picks[row]) if row < len(self.picks) else 0)


@dataclass(frozen=True)
class _FilteredSplit(Split):
    whole: Split
    keep: RowFilter
    rows: int
    origin: str | None

    def read(self, columns: Sequence[str], *, threads: bool = True) -> Chunk:
        chunk = self.whole.read(_needed(self.keep, columns), threads=threads)
        return _passing(chunk, self.keep, columns)
