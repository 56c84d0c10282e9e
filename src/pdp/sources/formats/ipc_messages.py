"""Reads the metadata of Arrow IPC, and runs of rows from a batch that is not compressed.

pyarrow decodes a batch whole, and does not tell its size first. The layout is that of Message.fbs,
File.fbs and Schema.fbs in the Arrow format.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pdp.sources.sizes import VIEW_TYPES

_BATCH, _DICTIONARY = 3, 2
_VERSION_5 = 4
_MOST_METADATA_BYTES = 64 << 20
_LONGEST_INLINE_TEXT = 12
# The largest ratios of LZ4 and of Zstandard.
_INFLATIONS = (256, 1 << 16)
_NO_PAIRS = np.zeros((0, 2), np.int64)

# Reads a number of bytes, given second, from an offset, given first.
ReadAt = Callable[[int, int], Any]


class FlatTable:
    """A table of a FlatBuffer, whose fields are known by their positions in its definition."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)
        index = self._start - self._unpack("<i", self._start)[0]
        self._offsets = self._unpack(f"<{self._unpack('<H', index)[0] // 2}H", index)[2:]

    def _unpack(self, code: str, at: int) -> tuple[int, ...]:
        try:
            return struct.unpack_from(code, self._data, at)
        except struct.error:
            raise pa.ArrowInvalid("Its metadata is malformed.") from None

    def _follow(self, pointer: int) -> int:
        return pointer + self._unpack("<I", pointer)[0]

    def _find(self, field: int) -> int:
        """Returns the offset of a field, or 0 if it is left out."""
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self._start + offset

    def number(self, field: int, code: str = "<q") -> int:
        return (at := self._find(field)) and self._unpack(code, at)[0]

    def table(self, field: int) -> Any:
        return FlatTable(self._data, at) if (at := self._find(field)) else None

    def _vector(self, field: int, width: int) -> range:
        if not (at := self._find(field)):
            return range(0)
        start = self._follow(at) + 4
        if (stop := start + width * self._unpack("<I", start - 4)[0]) > len(self._data):
            raise pa.ArrowInvalid("Its metadata is malformed.")
        return range(start, stop, width)

    def tables(self, field: int) -> list["FlatTable"]:
        return [FlatTable(self._data, at) for at in self._vector(field, 4)]

    def integers(self, field: int, columns: int) -> np.ndarray:
        """Returns a vector of structs of 64-bit integers, with a row for each struct."""
        rows = self._vector(field, 8 * columns)
        return np.frombuffer(self._data[rows.start : rows.stop], "<i8").reshape(-1, columns)


class Message(NamedTuple):
    """The metadata of a message. The fields from ``rows`` on describe a batch or a dictionary.

    Attributes:
        prefix: The stored bytes that precede the body.
        nodes: The length and the number of nulls of each array, depth first.
        buffers: The offset in the body and the stored size of each buffer.
        view_buffers: The number of data buffers of each array of text views.
        most_inflation: The largest ratio that its compression can reach.
        dictionary_id: None unless the message holds a dictionary.
        is_plain: Whether the buffers lie in the body exactly as they do in memory.
    """

    prefix: bytes
    body_bytes: int
    rows: int | None = None
    nodes: np.ndarray = _NO_PAIRS
    buffers: np.ndarray = _NO_PAIRS
    view_buffers: tuple[int, ...] = ()
    most_inflation: int = 1
    dictionary_id: int | None = None
    is_plain: bool = False

    @property
    def is_compressed(self) -> bool:
        return self.most_inflation > 1

    def decoded_bytes(self, read: ReadAt, buffers: Sequence[int] | slice = slice(None)) -> int:
        """Returns the size of some compressed buffers, which each states in its first bytes."""
        stored = self.buffers[buffers].tolist()
        stated = (int.from_bytes(read(at, 8), "little", signed=True) for at, size in stored if size)
        return sum(max(0, size) for size in stated)


def read_message(stream: Any) -> Message | None:
    """Reads up to the body of the next message. Returns None at the end of the stream."""
    prefix = stream.read(4)
    if prefix == b"\xff" * 4:  # Old writers leave this mark out.
        prefix += stream.read(4)
    if len(prefix) in (0, 4, 8) and not any(prefix[-4:]):
        return None
    size = int.from_bytes(prefix[-4:], "little")
    if size > _MOST_METADATA_BYTES or len(metadata := stream.read(size)) < size:
        raise pa.ArrowInvalid("A message is cut short.")
    root = FlatTable(metadata)
    kind, header, body_bytes = root.number(1, "<B"), root.table(2), root.number(3)
    batch = header.table(1) if header and kind == _DICTIONARY else header
    if batch is None or body_bytes < 0:
        raise pa.ArrowInvalid("Its metadata is malformed.")
    if kind not in (_BATCH, _DICTIONARY):
        return Message(prefix + metadata, body_bytes)
    compression = batch.table(3)
    return Message(
        prefix + metadata,
        body_bytes,
        rows=batch.number(0),
        nodes=batch.integers(1, 2),
        buffers=batch.integers(2, 2),
        view_buffers=tuple(batch.integers(4, 1).ravel().tolist()),
        most_inflation=_INFLATIONS[compression.number(0, "<B") > 0] if compression else 1,
        dictionary_id=header.number(0) if kind == _DICTIONARY else None,
        is_plain=compression is None and root.number(0, "<h") >= _VERSION_5,
    )


def read_footer(stream: Any, size: int) -> FlatTable:
    """Reads the footer of a file, which has the schema, the dictionaries and the batches."""
    stream.seek(max(0, size - 10))
    length = min(int.from_bytes(stream.read(4), "little"), max(0, size - 10))
    stream.seek(max(0, size - 10 - length))
    return FlatTable(stream.read(length))


class StoredArray(NamedTuple):
    """Which node and which buffers of a batch belong to an array."""

    kind: pa.DataType
    node: int
    buffers: range
    children: list["StoredArray"]

    def nested(self) -> Iterator["StoredArray"]:
        """Yields this array and all arrays within it."""
        yield self
        for child in self.children:
            yield from child.nested()


def stored_arrays(kinds: Sequence[pa.DataType], view_buffers: Sequence[int]) -> list[StoredArray]:
    """Returns where each column of these types lies in a batch."""
    nodes, buffers, views = 0, 0, iter(view_buffers)

    def place(kind: pa.DataType) -> StoredArray:
        nonlocal nodes, buffers
        storage = getattr(kind, "storage_type", kind)
        count = storage.num_buffers + (max(0, next(views, 0)) if storage in VIEW_TYPES else 0)
        # These types have a place for a validity bitmap in memory, but none in a file.
        count -= storage == pa.null() or isinstance(storage, pa.UnionType | pa.RunEndEncodedType)
        node, own = nodes, range(buffers, buffers + count)
        nodes, buffers = nodes + 1, own.stop
        children = [place(storage.field(at).type) for at in range(storage.num_fields)]
        return StoredArray(kind, node, own, children)

    return list(map(place, kinds))


def can_slice(array: StoredArray) -> bool:
    """Whether ``read_rows`` knows the layout. It knows numbers, text, and lists of these."""
    if isinstance(array.kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return can_slice(array.children[0])
    wrapped = isinstance(array.kind, pa.DictionaryType | pa.BaseExtensionType)
    return not (wrapped or pa.types.is_nested(array.kind)) and len(array.buffers) > 1


def read_rows(array: StoredArray, batch: Message, body: ReadAt, start: int, stop: int) -> pa.Array:
    """Reads some rows of an array that is not compressed. The caller must validate them."""
    if array.node >= len(batch.nodes) or array.buffers.stop > len(batch.buffers):
        raise pa.ArrowInvalid("A batch lacks a column.")
    if not 0 <= start <= stop <= batch.nodes[array.node, 0]:
        raise pa.ArrowInvalid("An offset lies outside its array.")
    if start == stop:
        return pa.array([], array.kind)

    def read(buffer: int, begin: int, end: int) -> pa.Buffer:
        offset, size = batch.buffers[array.buffers[buffer]].tolist()
        if not (0 <= begin <= end <= size and 0 <= offset <= batch.body_bytes - size):
            raise pa.ArrowInvalid("An offset lies outside its buffer.")
        return pa.py_buffer(body(offset + begin, end - begin))

    # A bitmap can be cut only between bytes, so the rows start at a multiple of eight.
    kind, first, children = array.kind, start - start % 8, None
    buffers = [read(0, first // 8, (stop + 7) // 8) if batch.nodes[array.node, 1] else None]
    if isinstance(kind, pa.FixedSizeListType):
        items = first * kind.list_size, stop * kind.list_size
        children = [read_rows(array.children[0], batch, body, *items)]
    elif kind in VIEW_TYPES:
        # A view is a length, a prefix, a buffer's number and an offset, or else a short text.
        views = np.frombuffer(read(1, 16 * first, 16 * stop), "<i4").reshape(-1, 4).copy()
        if buffers[0] is not None:
            bits = np.unpackbits(np.frombuffer(buffers[0], np.uint8), bitorder="little")
            views[bits[: len(views)] == 0] = 0
        buffers.append(pa.py_buffer(views))
        outside = views[:, 0] > _LONGEST_INLINE_TEXT
        for number in range(len(array.buffers) - 2):
            own = np.flatnonzero(outside & (views[:, 2] == number))
            begins = views[own, 3].astype(int)
            begin, end = (begins.min(), (begins + views[own, 0]).max()) if len(own) else (0, 0)
            views[own, 3] -= begin
            buffers.append(read(2 + number, int(begin), int(end)))
    elif array.children or len(array.buffers) == 3:
        width = 8 if str(kind).startswith("large_") else 4
        offsets = np.frombuffer(read(1, width * first, width * (stop + 1)), f"<i{width}")
        buffers.append(pa.py_buffer(offsets - offsets[0]))
        items = int(offsets[0]), int(offsets[-1])
        if array.children:
            children = [read_rows(array.children[0], batch, body, *items)]
        else:
            buffers.append(read(2, *items))
    else:
        buffers.append(read(1, first * kind.bit_width // 8, (stop * kind.bit_width + 7) // 8))
    return pa.Array.from_buffers(kind, stop - first, buffers, children=children)[start - first :]
