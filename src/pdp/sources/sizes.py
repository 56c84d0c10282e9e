"""Cuts tables into chunks that are bounded in bytes as well as in rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pdp.sources.dataset import CHUNK_ROWS

MOST_CHUNK_BYTES = 128 << 20
# Where no text of a dictionary is longer than this, the mean length is close enough.
_SHORT_TEXT = 256
_OFFSET_TYPES = {
    **dict.fromkeys((pa.string().id, pa.binary().id), np.int32),
    **dict.fromkeys((pa.large_string().id, pa.large_binary().id), np.int64),
}
VIEW_TYPES = (pa.string_view(), pa.binary_view())


def in_chunks(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Yields the slices of a table that make its chunks, each with the index of its first row."""
    for start in range(0, len(table), CHUNK_ROWS):
        yield from _halved(table, start, min(start + CHUNK_ROWS, len(table)))


def _halved(table: pa.Table, start: int, stop: int) -> Iterator[tuple[int, pa.Table]]:
    rows = table.slice(start, stop - start)
    if len(rows) == 1 or sum(map(expanded_bytes, rows.columns)) <= MOST_CHUNK_BYTES:
        yield start, rows
    else:
        yield from _halved(table, start, (start + stop) // 2)
        yield from _halved(table, (start + stop) // 2, stop)


def value_bytes(kind: pa.DataType) -> int | None:
    """Returns the size of a value, or None for text and lists, whose size varies.

    A narrower value counts as four bytes, because features widen it.
    """
    try:
        return max(4, kind.bit_width // 8)
    except ValueError:
        return None


def expanded_bytes(column: Any) -> int:
    """Estimates the size of a column in which every row has its own copy of its value.

    Dictionaries and views let many rows share one long text, so this can far exceed ``nbytes``.
    """
    kind = column.type
    if (width := value_bytes(kind)) and not pa.types.is_dictionary(kind):
        return width * len(column)
    if kind.id in _OFFSET_TYPES:
        return column.nbytes
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return 4 * len(column) + sum(max(0, int(_content_bytes(c))) for c in chunks if len(c))


def _content_bytes(array: Any) -> Any:
    import pyarrow.compute as pc  # Slow to import, and seldom needed.

    kind = array.type
    if isinstance(kind, pa.DictionaryType):
        return _entry_bytes(array)
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return expanded_bytes(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    if isinstance(kind, pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType):
        items = pc.sum(pc.list_value_length(array), min_count=0).as_py()
        return items * expanded_bytes(array.values) / max(len(array.values), 1)
    if isinstance(kind, pa.BaseExtensionType):
        return expanded_bytes(array.storage)
    return _text_lengths(array).sum() if kind in VIEW_TYPES else 0


def _entry_bytes(array: pa.DictionaryArray) -> Any:
    """Returns the total length of the texts that the rows of a dictionary array stand for."""
    entries = array.dictionary
    if not len(entries) or not (entries.type.id in _OFFSET_TYPES or entries.type in VIEW_TYPES):
        return 0
    if len(entries) <= len(array) and (lengths := _text_lengths(entries)).max() <= _SHORT_TEXT:
        return lengths.sum() * len(array) // len(entries)
    used = array.indices.drop_null().to_numpy().astype(int).clip(0, len(entries) - 1)
    return _text_lengths(entries, used).sum()


def _text_lengths(texts: pa.Array, which: Any = slice(None)) -> np.ndarray:
    stop = texts.offset + len(texts)
    if offset_type := _OFFSET_TYPES.get(texts.type.id):
        offsets = np.frombuffer(texts.buffers()[1], offset_type, stop + 1)[texts.offset :]
        return offsets[1:][which] - offsets[:-1][which]
    # A view starts with its length.
    return np.frombuffer(texts.buffers()[1], np.int32, 4 * stop)[4 * texts.offset :: 4][which]
