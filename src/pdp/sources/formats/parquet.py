"""Parquet files."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pdp.sources.cells import table_of
from pdp.sources.dataset import CHUNK_ROWS
from pdp.sources.formats.reader import Decoded, Part, Reader
from pdp.sources.memory.frames import serialized
from pdp.sources.storage.file import File
from pdp.sources.storage.spool import Pieces, spooled

_PIECE_BYTES = 64 << 20
_FEWEST_ROWS = 16_384


@lru_cache(maxsize=16)
def _metadata(file: File) -> pq.FileMetaData:
    with file.open_for_arrow() as stream:
        return pq.read_metadata(stream)


class ParquetReader(Reader):
    """A part is the row groups from ``start`` to ``stop``, or if ``stop`` is 0, piece ``index`` of
    the large group ``start``."""

    format = "parquet"

    def stored_schema(self) -> pa.Schema:
        with self.file.blame_content():
            return _metadata(self.file).schema.to_arrow_schema()

    def column_names(self) -> Sequence[str]:
        names = self.stored_schema().names
        return [name for name in names if not name.startswith("__index_level_")]

    def estimated_rows(self) -> int:
        return _metadata(self.file).num_rows

    def details(self) -> dict[str, object]:
        metadata = _metadata(self.file)
        return {"rows": metadata.num_rows, "row_groups": metadata.num_row_groups}

    def _piece_rows(self, group: int) -> int:
        sizes = _metadata(self.file).row_group(group)
        fitting = _PIECE_BYTES * sizes.num_rows // max(sizes.total_byte_size, 1)
        return max(1, min(CHUNK_ROWS, fitting))

    def parts(self) -> Sequence[Part]:
        metadata = _metadata(self.file)
        parts: list[Part] = []
        for group in range(metadata.num_row_groups):
            rows, step = metadata.row_group(group).num_rows, self._piece_rows(group)
            if rows > 2 * step:
                starts = enumerate(range(0, rows, step))
                parts += [Part(min(step, rows - start), at, group) for at, start in starts]
            elif parts and parts[-1].stop and parts[-1].rows + rows <= min(step, _FEWEST_ROWS):
                parts[-1] = Part(parts[-1].rows + rows, 0, parts[-1].start, group + 1)
            else:
                parts.append(Part(rows, 0, group, group + 1))
        return parts

    def jobs(self, columns: Sequence[str]) -> Generator[Callable[[], Decoded]]:
        for part in self.parts():
            if part.stop or not columns:
                yield partial(self._decode, part, columns)
            elif part.index == 0:
                for table in self._pieces(part.start, columns, threads=True):
                    yield partial(Decoded, self.with_nulls(table))

    def _decode(self, part: Part, columns: Sequence[str]) -> Decoded:
        return Decoded(self.read(part, columns, threads=True))

    def read(self, part: Part, columns: Sequence[str], threads: bool) -> pa.Table:
        if not columns:
            return table_of([], [], part.rows)
        if part.stop:
            with self._open(part.start, columns) as file:
                groups = range(part.start, part.stop)
                table = file.read_row_groups(groups, list(columns), use_threads=threads)
            return self.with_nulls(table.select(list(columns)))

        def decode() -> Pieces:
            yield from map(serialized, self._pieces(part.start, columns, threads))

        piece = spooled((self.file, part.start, tuple(columns)), part.index, decode)
        return self.with_nulls(pa.ipc.open_stream(piece).read_all())

    def _pieces(self, group: int, columns: Sequence[str], threads: bool) -> Iterator[pa.Table]:
        step = self._piece_rows(group)
        with self._open(group, columns, buffer_size=1 << 18) as file:
            # Batches can come short where a dictionary ends.
            held = None
            for batch in file.iter_batches(step, [group], list(columns), use_threads=threads):
                table = pa.Table.from_batches([batch]).select(list(columns))
                held = table if held is None else pa.concat_tables([held, table])
                if len(held) >= step:
                    yield held.slice(0, step)
                    held = held.slice(step) if len(held) > step else None
            if held is not None:
                yield held

    @contextmanager
    def _open(self, group: int, columns: Sequence[str], buffer_size: int = 0) -> Iterator[Any]:
        metadata = _metadata(self.file)
        with self.file.open_for_arrow() as stream:
            yield pq.ParquetFile(
                stream,
                metadata=metadata,
                read_dictionary=_repetitive(stream, metadata, group, set(columns)),
                buffer_size=buffer_size,
                pre_buffer=False,
                page_checksum_verification=True,
            )


def _repetitive(stream: Any, metadata: pq.FileMetaData, group: int, columns: set[str]) -> list[str]:
    """The text columns that are stored as indices into a dictionary, and best left that way."""
    leaves = enumerate(map(metadata.schema.column, range(metadata.num_columns)))
    texts = {
        at: c.path for at, c in leaves if c.physical_type == "BYTE_ARRAY" and c.path in columns
    }
    if not texts:
        return []
    # Asking for a column's damaged metadata aborts the process, while reading it raises an error.
    # So first read no rows.
    probe = pq.ParquetFile(stream, metadata=metadata, buffer_size=1 << 12, pre_buffer=False)
    next(probe.reader.iter_batches(0, [group], list(texts), use_threads=False), None)
    return [
        name
        for name, column in zip(
            texts.values(), map(metadata.row_group(group).column, texts), strict=True
        )
        if column.has_dictionary_page and column.total_uncompressed_size < 4 * column.num_values
    ]
