"""TFRecord files of tf.Example or tf.SequenceExample."""

import io
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO, Self

import pyarrow as pa

from pdp.errors import DataError
from pdp.sources.cells import TypedValues
from pdp.sources.formats import parsers
from pdp.sources.formats.blocks import ByteBlock
from pdp.sources.formats.parsers import Items, Kind, Records
from pdp.sources.formats.records import RecordReader, by_row, item_array

_TYPES = {Kind.INTEGER: pa.int64(), Kind.REAL: pa.float32(), Kind.TEXT: pa.binary()}


class TfRecordReader(RecordReader):
    """Every feature is stored as a list. One that never has two values in the sample of the
    dataset's first file is read as single values."""

    format = "tfrecord"
    options = ("list_columns", "skip_bad_rows")
    _lists_of_first: dict[str, bool] | None = None

    def follow(self, first: Self) -> None:
        self._lists_of_first = first._sampled.keys

    @cached_property
    def _lists(self) -> set[str]:
        given = self.source.list_columns or ()
        names = self.names_for(given)
        if self._lists_of_first is not None:
            given = [name for name in given if name in names]
        many = self._sampled.keys | (self._lists_of_first or {})
        return {*names.resolve(given), *(name for name in many if many[name])}

    def _cut(self, data: bytearray) -> int:
        return parsers.tfrecord_cut(data)

    def _parse(self, block: ByteBlock, columns: Sequence[str], skip_bad: bool) -> Records:
        with self._locating(block.start, block.data):
            return parsers.tfrecord_block(block.data, columns, skip_bad)

    def _column(self, name: str, items: Items) -> TypedValues:
        lists = name in self._lists
        if not lists and items.lengths.max(initial=0) > 1:
            raise DataError(
                f"{self.file.name}: feature {name!r} has one value in the first records, but "
                f"{items.lengths.max()} in a later one. Use Source(..., list_columns=[{name!r}])."
            )
        values = item_array(items, _TYPES[items.kinds]) if items.kinds else pa.nulls(0)
        if items.kinds == Kind.TEXT:
            with suppress(pa.ArrowInvalid):  # Bytes that are not text stay bytes.
                values = values.cast(pa.string())
        return TypedValues(by_row(values, items.lengths, lists=lists))

    def _place(self, start: int, before: bytearray) -> str:
        with self._open() as stream:
            earlier = _count_records(stream, start)
        return f"record {earlier + _count_records(io.BytesIO(before), len(before)) + 1}"

    def details(self) -> dict[str, object]:
        return {"list_columns": sorted(self._lists)}


def _count_records(stream: BinaryIO, size: int) -> int:
    count = 0
    while size > 0 and (head := stream.read(12)):
        size -= len(head) + len(stream.read(int.from_bytes(head[:8], "little") + 4))
        count += 1
    return count
