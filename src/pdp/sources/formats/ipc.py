"""Arrow IPC, in its file (Feather) and stream forms."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from pdp.sources.dataset import CHUNK_ROWS
from pdp.sources.formats.columnar import (
    JOINED_ROWS,
    MOST_DECODED_BYTES,
    ColumnarReader,
    RowGroup,
    Tables,
    groups_of,
)
from pdp.sources.formats.ipc_messages import (
    Message,
    ReadAt,
    StoredArray,
    can_slice,
    read_footer,
    read_message,
    read_rows,
    stored_arrays,
)
from pdp.sources.formats.reader import Decoded, Part
from pdp.sources.formats.text import PieceStream
from pdp.sources.memory.frames import serialized
from pdp.sources.sizes import MOST_CHUNK_BYTES, in_chunks, value_bytes
from pdp.sources.storage.file import File
from pdp.sources.storage.spool import Pieces, spooled


class _Footer:
    """The schema of an Arrow file, and the offsets of its dictionaries and batches."""

    def __init__(self, stream: Any, size: int) -> None:
        self.schema = pa.ipc.open_file(stream).schema
        footer = read_footer(stream, size)
        self.dictionaries = footer.integers(2, 3)[:, 0].tolist()
        self.batches = footer.integers(3, 3)[:, 0].tolist()
        self.is_little_endian = footer.table(1).number(0, "<h") == 0
        encodings = [field.table(4) for field in footer.table(1).tables(1)]
        self.dictionary_ids = [encoding and encoding.number(0) for encoding in encodings]
        self.arrays = lru_cache(maxsize=4)(partial(stored_arrays, self.schema.types))


@lru_cache(maxsize=16)
def _footer(file: File) -> _Footer:
    with file.open_for_arrow() as stream:
        return _Footer(stream, file.size)


def _message_at(stream: Any, offset: int) -> tuple[Message, ReadAt]:
    """Returns the metadata of a message in a file, and a function that reads from its body."""
    if offset < 0 or stream.seek(offset) < 0 or (message := read_message(stream)) is None:
        raise pa.ArrowInvalid("A batch is missing.")
    start = offset + len(message.prefix)

    def read(at: int, size: int) -> Any:
        if not 0 <= at <= message.body_bytes - size:
            raise pa.ArrowInvalid("A buffer lies outside its batch.")
        stream.seek(start + at)
        if len(data := getattr(stream, "read_buffer", stream.read)(size)) < size:
            raise pa.ArrowInvalid("A batch is cut short.")
        return data

    return message, read


def _buffers_of(arrays: Sequence[StoredArray], fields: Sequence[int], batch: Message) -> list[int]:
    ranges = [array.buffers for at in fields for array in arrays[at].nested()]
    if any(own.stop > len(batch.buffers) for own in ranges):
        raise pa.ArrowInvalid("A batch does not fit the schema.")
    return [at for own in ranges for at in own]


class ArrowReader(ColumnarReader):
    """A stream, or a file that cannot seek, is read from its start. Its parts are numbered."""

    format = "arrow"
    _decodes_groups_whole = True

    @cached_property
    def _has_footer(self) -> bool:
        return self.file.head(6) == b"ARROW1"

    @property
    def _seekable(self) -> bool:
        return self._has_footer and self.file.seekable

    def _schema(self) -> pa.Schema:
        if self._seekable:
            return _footer(self.file).schema
        with self.file.open() as stream, self.file.blame_content():
            stream.read(8 if self._has_footer else 0)  # The file form wraps a stream.
            if (message := read_message(stream)) is None:
                raise pa.ArrowInvalid("It has no schema.")
            return pa.ipc.read_schema(pa.py_buffer(message.prefix))

    def stored_schema(self) -> pa.Schema:
        with self.file.blame_content():
            return self._schema()

    @cached_property
    def _stored_names(self) -> Sequence[str]:
        return self.column_names()

    def estimated_rows(self) -> int | None:
        return sum(group.rows for group in self._groups(slice(None))) if self._seekable else None

    def _fields(self, columns: Sequence[str]) -> list[int]:
        wanted = set(columns)
        return [at for at, name in enumerate(self._stored_names) if name in wanted]

    def _check_size(self, decoded_bytes: int) -> None:
        if decoded_bytes > MOST_DECODED_BYTES:
            raise self._too_large("a compressed batch is damaged, or decodes")
        if decoded_bytes > MOST_CHUNK_BYTES:
            # Arrow's allocator would otherwise still hold the pages of earlier large batches.
            pa.default_memory_pool().release_unused()

    def _validated(self, table: pa.Table, columns: Sequence[str]) -> pa.Table:
        table = table.select(list(columns))
        # Nothing else checks the offsets and indices that the file holds.
        with self.file.blame_content():
            table.validate(full=True)
        return table

    def _groups(self, which: slice) -> Sequence[RowGroup]:
        footer, groups = _footer(self.file), []
        columns = footer.arrays(())
        nodes = [array for column in columns for array in column.nested()]
        item_bytes = np.array([value_bytes(array.kind) or 8 for array in nodes], float)
        item_bytes[[column.node for column in columns]] = 0
        with self.file.open_for_arrow() as stream:
            for batch, _ in (_message_at(stream, offset) for offset in footer.batches[which]):
                if len(batch.nodes) != len(nodes) or batch.body_bytes > self.file.size:
                    raise pa.ArrowInvalid("A batch does not fit the schema or the file.")
                decoded = max(batch.body_bytes, int(item_bytes @ batch.nodes[:, 0]))
                groups.append(RowGroup(batch.rows or 0, CHUNK_ROWS, CHUNK_ROWS).bounded(decoded))
        return groups

    def _tables(self, part: Part, columns: Sequence[str], threads: bool) -> Tables:
        footer, fields, groups = _footer(self.file), self._fields(columns), groups_of(part)
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=threads)
        with self.file.open_for_arrow() as stream:
            # Arrow loads every dictionary, also those of other columns.
            dictionaries = (_message_at(stream, offset) for offset in footer.dictionaries)
            self._check_size(
                sum(m.decoded_bytes(body) for m, body in dictionaries if m.is_compressed)
            )
            reader, held, size = pa.ipc.open_file(stream, options=options), [], 0
            is_compressed = True
            for at in groups:
                if is_compressed:  # A writer compresses all of its batches or none.
                    batch, body = _message_at(stream, footer.batches[at])
                    is_compressed = batch.is_compressed
                if is_compressed and batch.body_bytes * batch.most_inflation > MOST_DECODED_BYTES:
                    buffers = _buffers_of(footer.arrays(batch.view_buffers), fields, batch)
                    self._check_size(batch.decoded_bytes(body, buffers))
                held.append(reader.get_batch(at))
                size += held[-1].get_total_buffer_size()
                if size > MOST_CHUNK_BYTES // 2 or at == groups[-1]:
                    table = self._validated(pa.Table.from_batches(held), columns)
                    held, size = [], 0
                    # Reading ahead by whole batches would hold several large ones at once.
                    yield from [table] if part.stop else (rows for _, rows in in_chunks(table))

    def _piece_reader(self, part: Part, columns: Sequence[str]) -> Callable[[], pa.Table] | None:
        footer = _footer(self.file)
        kinds = [footer.schema.field(at).type for at in self._fields(columns)]
        values = [k.value_type if isinstance(k, pa.DictionaryType) else k for k in kinds]
        with self.file.open_for_arrow() as stream:
            offsets = (footer.batches[part.start], *footer.dictionaries)
            is_plain = all(_message_at(stream, offset)[0].is_plain for offset in offsets)
        if is_plain and footer.is_little_endian and all(map(can_slice, stored_arrays(values, ()))):
            return partial(self._piece, part, columns)
        return None

    def _piece(self, part: Part, columns: Sequence[str]) -> pa.Table:
        footer, found, fields = _footer(self.file), [], self._fields(columns)
        start = part.index * self._groups(slice(part.start, part.start + 1))[0].piece_rows
        with self.file.open_for_arrow() as stream:
            batch, body = _message_at(stream, footer.batches[part.start])
            for at in fields:
                array = footer.arrays(batch.view_buffers)[at]
                if isinstance(kind := array.kind, pa.DictionaryType):
                    array = array._replace(kind=kind.index_type)
                rows = read_rows(array, batch, body, start, start + part.rows)
                if isinstance(kind, pa.DictionaryType):
                    values = _dictionary(stream, footer, at)
                    rows = pa.DictionaryArray.from_arrays(rows, values, safe=False)
                found.append(rows)
        return self._validated(pa.table(found, [self._stored_names[at] for at in fields]), columns)

    def parts(self) -> Sequence[Part]:
        if self._seekable:
            return super().parts()
        pieces = self._stream_pieces(self._stored_names[:1])
        return [Part(len(table), at) for at, table in enumerate(pieces)]

    def jobs(self, columns: Sequence[str]) -> Generator[Callable[[], Decoded]]:
        if self._seekable:
            yield from super().jobs(columns)
            return
        with closing(self._stream_pieces(columns or self._stored_names[:1])) as pieces:
            yield from (partial(self._finished, table, columns) for table in pieces)

    def _finished(self, table: pa.Table, columns: Sequence[str]) -> Decoded:
        return self._with_nulls(self._validated(table, columns))

    def read(self, part: Part, columns: Sequence[str], threads: bool) -> pa.Table:
        if self._seekable or not columns:
            return super().read(part, columns, threads)

        def decode() -> Pieces:
            yield from (serialized(job().table) for job in self.jobs(columns))

        key = (self.file, self.source.null_values, tuple(columns))
        return pa.ipc.open_stream(spooled(key, part.index, decode)).read_all()

    def _stream_pieces(self, columns: Sequence[str]) -> Tables:
        """Yields the rows in pieces that do not depend on which columns are read."""
        fields, rows = self._fields(columns), 0
        held: list[pa.RecordBatch] = []
        sizes: list[int] = []

        def pieces() -> Iterator[pa.Table]:
            table = pa.Table.from_batches(held)
            step = RowGroup(rows, CHUNK_ROWS, CHUNK_ROWS).bounded(sum(sizes)).piece_rows
            return (table.slice(at, step) for at in range(0, rows, step))

        with self.file.open() as stream, self.file.blame_content():
            stream.read(8 if self._has_footer else 0)
            checked = PieceStream(self._checked_messages(stream, fields, sizes))
            options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
            for batch in pa.ipc.open_stream(checked, options=options):
                batch.validate()
                held.append(batch)
                if (rows := rows + len(batch)) >= JOINED_ROWS or sum(sizes) > MOST_CHUNK_BYTES:
                    yield from pieces()
                    held, rows, sizes[:] = [], 0, []
            if rows:
                yield from pieces()

    def _checked_messages(self, stream: Any, fields: list[int], sizes: list[int]) -> Iterator[Any]:
        """Passes a stream on to Arrow, and appends the decoded size of each batch to ``sizes``."""
        arrays = lru_cache(maxsize=4)(partial(stored_arrays, self._schema().types))
        most = MOST_DECODED_BYTES if self.file.compression else self.file.size
        while message := read_message(stream):
            if self.file.compression:
                self._check_size(message.body_bytes)
            body = stream.read(min(message.body_bytes, most))

            def read(at: int, size: int, body: bytes = body) -> bytes:
                return body[at : at + size]

            size = message.decoded_bytes(read) if message.is_compressed else message.body_bytes
            if message.dictionary_id is None and message.rows is not None:
                sizes.append(size)
                if message.is_compressed and size > MOST_DECODED_BYTES:
                    buffers = _buffers_of(arrays(message.view_buffers), fields, message)
                    size = message.decoded_bytes(read, buffers)
            if message.is_compressed:
                self._check_size(size)
            yield from (message.prefix, body)


def _dictionary(stream: Any, footer: _Footer, field: int) -> pa.Array:
    """Reads the dictionary of a column, which a file may hold in several messages."""
    kind, parts = footer.schema.field(field).type.value_type, []
    for message, body in (_message_at(stream, offset) for offset in footer.dictionaries):
        if message.dictionary_id == footer.dictionary_ids[field]:
            (array,) = stored_arrays([kind], message.view_buffers)
            parts.append(read_rows(array, message, body, 0, message.rows or 0))
            parts[-1].validate(full=True)
    return pa.concat_arrays(parts) if parts else pa.array([], kind)
