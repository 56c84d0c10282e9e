"""JSON Lines."""

from functools import cached_property

import pyarrow as pa
import pyarrow.json

from pdp.sources.delimited import CsvReader


class JsonReader(CsvReader):
    format = "jsonl"

    @cached_property
    def _table(self) -> pa.Table:
        with self.file.open() as stream:
            return pa.json.read_json(pa.BufferReader(stream.read()))
