"""Arrow IPC, in its file (Feather) and stream forms."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from pdp.sources.cells import table_of
from pdp.sources.dataset import CHUNK_ROWS
from pdp.sources.formats.reader import Decoded, Part, Reader
from pdp.sources.memory.frames import serialized
from pdp.sources.storage.spool import Pieces, spooled

_FEWEST_ROWS = 16_384


class ArrowReader(Reader):
    """In the file form, a part is the batches from ``start`` to ``stop``, from row ``index`` on.
    In the stream form it is piece ``index``."""

    format = "arrow"

    @cached_property
    def _has_footer(self) -> bool:
        return self.file.head(6) == b"ARROW1"

    @property
    def _seekable(self) -> bool:
        return self._has_footer and self.file.seekable

    @contextmanager
    def _open(self, columns: Sequence[str] = (), threads: bool = False) -> Iterator[Any]:
        wanted = set(columns)
        fields = [at for at, name in enumerate(self.names.all) if name in wanted] if wanted else []
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=threads)
        with ExitStack() as stack:
            opening = self.file.open_for_arrow if self._seekable else self.file.open
            stream = stack.enter_context(opening())
            stack.enter_context(self.file.blame_content())
            if self._seekable:
                yield pa.ipc.open_file(stream, options=options)
            else:
                stream.read(8 if self._has_footer else 0)  # The file form wraps a stream.
                yield pa.ipc.open_stream(stream, options=options)

    def column_names(self) -> Sequence[str]:
        with self._open() as reader:
            return reader.schema.names

    def estimated_rows(self) -> int | None:
        return sum(part.rows for part in self.parts()) if self._seekable else None

    def parts(self) -> Sequence[Part]:
        if not self._seekable:
            pieces = self._pieces(self.names.all[:1])
            return [Part(len(table), at) for at, table in enumerate(pieces)]
        parts: list[Part] = []
        with self._open(self.names.all[:1]) as reader:
            for batch in range(reader.num_record_batches):
                rows = reader.get_batch(batch).num_rows
                if parts and parts[-1].index == 0 and parts[-1].rows + rows <= _FEWEST_ROWS:
                    parts[-1] = Part(parts[-1].rows + rows, 0, parts[-1].start, batch + 1)
                    continue
                for row in range(0, rows, CHUNK_ROWS):
                    parts.append(Part(min(CHUNK_ROWS, rows - row), row, batch, batch + 1))
        return parts

    def jobs(self, columns: Sequence[str]) -> Generator[Callable[[], Decoded]]:
        for table in self._pieces(columns or self.names.all[:1]):
            yield partial(self._decode, table, columns)

    def _decode(self, table: pa.Table, columns: Sequence[str]) -> Decoded:
        table = table.select(list(columns))
        # Nothing else checks the offsets and indices that the file holds.
        with self.file.blame_content():
            table.validate(full=True)
        return Decoded(self.with_nulls(table))

    def _pieces(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        if self._seekable:
            for part in self.parts():
                if part.index == 0:
                    table = self._batches(part, columns, threads=True)
                    yield from (
                        table.slice(at, CHUNK_ROWS) for at in range(0, len(table), CHUNK_ROWS)
                    )
            return
        with self._open(columns) as reader:
            held, rows = [], 0
            for batch in reader:
                batch.validate()
                held.append(batch)
                if (rows := rows + len(batch)) >= _FEWEST_ROWS:
                    table, held = pa.Table.from_batches(held), []
                    yield from (table.slice(at, CHUNK_ROWS) for at in range(0, rows, CHUNK_ROWS))
                    rows = 0
            if rows:
                yield pa.Table.from_batches(held)

    def _batches(self, part: Part, columns: Sequence[str], threads: bool) -> pa.Table:
        with self._open(columns, threads) as reader:
            table = pa.Table.from_batches(map(reader.get_batch, range(part.start, part.stop)))
            table.validate()
        return table

    def read(self, part: Part, columns: Sequence[str], threads: bool) -> pa.Table:
        if not columns:
            return table_of([], [], part.rows)
        if self._seekable:
            table = self._batches(part, columns, threads)
            return self._decode(table.slice(part.index, part.rows), columns).table

        def decode() -> Pieces:
            yield from (serialized(job().table) for job in self.jobs(columns))

        key = (self.file, self.source.null_values, tuple(columns))
        return pa.ipc.open_stream(spooled(key, part.index, decode)).read_all()
