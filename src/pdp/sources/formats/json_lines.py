"""JSON Lines."""

import re
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from pdp.errors import DataError
from pdp.sources.cells import TypedValues
from pdp.sources.formats import parsers
from pdp.sources.formats.blocks import ByteBlock
from pdp.sources.formats.parsers import Items, Kind, Records
from pdp.sources.formats.records import RecordReader, by_row, item_array
from pdp.sources.formats.text import TextReader
from pdp.sources.names import Names


class JsonReader(RecordReader, TextReader):
    format = "jsonl"
    options = ("encoding", "skip_rows", "skip_bad_rows")

    @cached_property
    def _data_start(self) -> int:
        start = self._after_preamble()
        if re.match(rb"\s*\[", self._start(start + 4096)[start:]):
            raise DataError(
                f"{self.file.name} is one JSON array, not JSON Lines. Write one object on each "
                "line, or pass the list that json.load gives."
            )
        return start

    @cached_property
    def names(self) -> Names:
        objects = {key for key, is_object in self._all_keys.items() if is_object}
        return Names(self._all_keys, self.file.name, unlisted=objects)

    def _cut(self, data: bytearray) -> int:
        return parsers.csv_cut(data, parsers.LINES)

    def _parse(self, block: ByteBlock, columns: Sequence[str], skip_bad: bool) -> Records:
        data = self._utf8(block)
        with self._locating(block.start, data):
            return parsers.json_block(data, columns, skip_bad)

    def _column(self, name: str, items: Items) -> TypedValues:
        values, untyped = _typed(item_array(items, pa.string()), items.kinds & ~Kind.LIST)
        return TypedValues(by_row(values, items.lengths, lists=Kind.LIST in items.kinds), untyped)


def _typed(texts: pa.Array, kinds: Kind) -> TypedValues:
    """Casts values to a type that holds each exactly, or else leaves them as untyped text."""
    if not kinds:
        return TypedValues(pa.nulls(len(texts)))
    if kinds == Kind.TEXT:
        return TypedValues(texts)
    candidates = []
    if kinds == Kind.BOOLEAN:
        candidates = [pa.bool_()]
    elif kinds in Kind.INTEGER | Kind.LONG_INTEGER:
        candidates = [pa.int64(), pa.uint64()]
    elif kinds in Kind.INTEGER | Kind.REAL:
        candidates = [pa.float64()]
    for kind in candidates:
        try:
            return TypedValues(texts.cast(kind))
        except pa.ArrowInvalid:
            continue
    return TypedValues(texts, untyped=True)
