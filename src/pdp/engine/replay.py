"""Lets ``fit_transform`` decode its files once."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pdp.sources.dataset import Chunk, Dataset
from pdp.sources.marks import request

_MOST_BYTES = 1 << 30


class Replayed:
    """Stands in for a dataset, and keeps its latest whole pass if that is small enough."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._columns: set[tuple[object, ...]] = set()
        self._chunks: list[Chunk] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def chunks(self, columns: Sequence[str]) -> Generator[Chunk, None, None]:
        wanted = set(map(request, columns))
        if self._chunks and wanted <= self._columns:
            yield from (replace(c, table=c.table.select(list(columns))) for c in self._chunks)
            return
        kept: list[Chunk] = []
        self._chunks, size = [], 0
        with closing(self._dataset.chunks(columns)) as chunks:  # type: ignore[type-var]
            for chunk in chunks:
                size += chunk.table.get_total_buffer_size()
                kept.append(chunk)
                if size > _MOST_BYTES:
                    kept.clear()
                yield chunk
        self._columns, self._chunks = wanted, kept

    def kept_rows(self) -> int | None:
        return sum(chunk.table.num_rows for chunk in self._chunks) or None


Dataset.register(Replayed)
