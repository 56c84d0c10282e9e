"""CSV and other delimited text."""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.csv

from pdp.sources.dataset import UNTYPED
from pdp.sources.reader import Decoded, Part, Reader


class CsvReader(Reader):
    format = "csv"
    options = ("column_names", "delimiter", "skip_rows")

    @cached_property
    def _table(self) -> pa.Table:
        with self.file.open() as stream:
            data = stream.read()
        line = data[:1000].split(b"\n")[self.source.skip_rows or 0].decode()
        parse = pa.csv.ParseOptions(
            delimiter=self.source.delimiter or max(",;\t|", key=line.count), newlines_in_values=True
        )
        read = pa.csv.ReadOptions(
            column_names=self.source.column_names, skip_rows=self.source.skip_rows
        )
        names = pa.csv.open_csv(pa.BufferReader(data), read, parse).schema.names
        schema = pa.schema([pa.field(name, pa.string(), metadata=UNTYPED) for name in names])
        convert = pa.csv.ConvertOptions(
            column_types=schema, null_values=[""], strings_can_be_null=True
        )
        return pa.csv.read_csv(pa.BufferReader(data), read, parse, convert).cast(schema)

    def column_names(self) -> Sequence[str]:
        return self._table.column_names

    def jobs(self, columns: Sequence[str]) -> Generator[Callable[[], Decoded]]:
        yield partial(Decoded, self.with_nulls(self._table.select(columns)))

    def parts(self) -> Sequence[Part]:
        rows = len(self._table)
        return [Part(min(65536, rows - at), at) for at in range(0, rows, 65536)]

    def read(self, part: Part, columns: Sequence[str], threads: bool) -> pa.Table:
        return self.with_nulls(self._table.select(columns).slice(part.index, part.rows))

    def estimated_rows(self) -> int:
        return len(self._table)
