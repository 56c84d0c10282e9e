"""CSV and other delimited text."""

import re
from collections.abc import Generator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa

from pdp.errors import DataError
from pdp.sources.cells import TypedValues, table_of
from pdp.sources.formats import blocks, parsers
from pdp.sources.formats.blocks import ByteBlock
from pdp.sources.formats.grid import HEAD_ROWS, TOTAL_PATTERN, Cells, GridReader
from pdp.sources.formats.headers import Rows, Shape, UnclearError, choose_delimiter, find_shape
from pdp.sources.formats.nulls import with_nulls
from pdp.sources.formats.reader import LONGEST_ROW, MOST_COLUMNS, Decoded
from pdp.sources.formats.text import TextReader, count_lines

_DELIMITERS = ",;\t|"
_HINT = re.compile(rb'"?sep=([^\w\r\n"])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_TOTAL = re.compile(rb'[\r\n]"?%s"?[,;\t|]' % TOTAL_PATTERN.encode())


class _Detected(NamedTuple):
    delimiter: str
    shape: Shape
    start: int
    skip_rows: int


class CsvReader(TextReader, GridReader):
    format = "csv"
    options = (
        *("column_names", "header", "delimiter", "quote", "encoding"),
        *("decimal", "thousands", "skip_rows", "skip_bad_rows"),
    )

    @property
    def _quote(self) -> str:
        return '"' if self.source.quote is None else self.source.quote

    @cached_property
    def _detected(self) -> _Detected:
        start, delimiter = self._after_preamble(), self.source.delimiter
        if hint := _HINT.match(self._start(start + 4096), start):
            start, delimiter = hint.end(), delimiter or hint[1].decode("latin-1")
        data, samples = self._samples(
            start, delimiter if delimiter and delimiter.isascii() else None
        )
        source = self.source
        try:
            if len(samples) > 1 or not delimiter:
                delimiter = choose_delimiter(samples, source.column_names)
            titles = source.skip_rows is None and delimiter is not None
            # With one column, a comma is a fault unless it is the decimal mark.
            delimiter = delimiter or ("\t" if source.decimal == "," else ",")
            rows = samples.get(delimiter) or self._samples(start, delimiter)[1][delimiter]
            if (
                any(len(row.cells) > MOST_COLUMNS for row in rows)
                or len(source.column_names or ()) > MOST_COLUMNS
            ):
                raise UnclearError(
                    rows[0], f"there are more than {MOST_COLUMNS:,} columns, the limit"
                )
            if rows:
                shape = find_shape(rows, source.column_names, source.header, titles=titles)
            elif source.column_names:
                shape = Shape(source.column_names, len(source.column_names), 0, len(data))
            else:
                raise DataError(f"{self.file.name} has no rows. Check it, and skip_rows.")
        except UnclearError as error:
            place = self._place(start, data[: error.row.start])
            raise DataError(f"{self.file.name}, {place}: {error}.") from None
        skipped = count_lines(self._start(start + shape.top))
        return _Detected(delimiter, shape, start + shape.start, skipped)

    def _samples(self, start: int, delimiter: str | None) -> tuple[bytearray, dict[str, Rows]]:
        """Returns the start of the data, and its first rows as each likely delimiter cuts them."""
        size = blocks.SAMPLE_BYTES
        while True:
            data = self._start(start + size)[start:]
            whole = len(data) < size
            marks = delimiter or [mark for mark in _DELIMITERS if mark.encode() in data] or ","
            self._guess_encoding(
                ByteBlock(start, data if whole else data[: parsers.csv_cut(data, ",", "")])
            )
            samples: dict[str, Rows] = {}
            for mark in marks:
                if mark != self._quote:
                    rows = data if whole else data[: parsers.csv_cut(data, mark, self._quote)]
                    samples[mark] = parsers.csv_head(
                        rows, mark, self._quote, HEAD_ROWS, self._block_encoding
                    )
            most = max(map(len, samples.values()), default=0)
            if whole or most > 3 or (size > LONGEST_ROW and most):
                break
            if size > LONGEST_ROW:
                raise self._too_long(start)
            size = min(4 * size, LONGEST_ROW + blocks.SAMPLE_BYTES)
        # A lone column of decimal commas would pass for two columns under a title.
        commas = samples.get(",") if not delimiter and self.source.decimal == "," else None
        if commas and len(commas[0].cells) == 1 and all(len(row.cells) < 3 for row in commas):
            del samples[","]
        return data, samples

    @property
    def _data_start(self) -> int:
        return self._detected.start

    @property
    def _shape(self) -> Shape:
        return self._detected.shape

    @property
    def _delimiter(self) -> str:
        return self._detected.delimiter

    def _cut(self, data: bytearray) -> int:
        return parsers.csv_cut(data, self._detected.delimiter, self._quote)

    def _parse(
        self, block: ByteBlock, positions: Sequence[int], skip_bad: bool
    ) -> tuple[Cells, int, int]:
        data, (delimiter, shape, *_) = self._utf8(block), self._detected
        with self._locating(block.start, data):
            arrays, rows, skipped = parsers.csv_block(
                data,
                positions,
                delimiter,
                self._quote,
                width=shape.width,
                used=len(shape.names),
                skip_bad=skip_bad,
            )
        return [with_nulls(array, self.source.null_values) for array in arrays], rows, skipped

    def _decode(self, block: ByteBlock, columns: Sequence[str]) -> Decoded:
        positions = [self._positions[name] for name in columns]
        arrays, rows, skipped = self._parse(block, positions, self.source.skip_bad_rows)
        found = [
            TypedValues(
                self._plain_numbers(cells, name, partial(self._line, block, at, cells)), True
            )
            for name, at, cells in zip(columns, positions, arrays, strict=True)
        ]
        is_total = block.last and not skipped and _ends_with_total(block.data)
        warnings = (self._total_warning(),) if is_total else ()
        return Decoded(table_of(columns, found, rows), skipped, warnings)

    def _line(self, block: ByteBlock, position: int, cells: pa.StringArray, row: int) -> str:
        """Names the first line of a block that has the cell of this row."""
        data, cell = self._utf8(block), [cells[row].as_py()]
        most = len(data) if self.source.skip_bad_rows else row + 1
        rows = parsers.csv_head(data, self._delimiter, self._quote, most)
        start = next((row.start for row in rows if row.cells[position : position + 1] == cell), 0)
        return self._place(block.start, data[:start])

    def _sample_cells(self, positions: Sequence[int]) -> tuple[Cells, int, bool]:
        sample = self._sample()
        return *self._parse(sample, positions, skip_bad=True)[:2], sample.last

    def _all_cells(self, positions: Sequence[int]) -> Generator[Cells]:
        with self._all_blocks() as all_blocks:
            for block in all_blocks:
                yield self._parse(block, positions, skip_bad=True)[0]

    @property
    def _sample_rows(self) -> int:
        return self._sampled.rows

    def details(self) -> dict[str, object]:
        grid = self._grid_details(self._detected.skip_rows)
        return {**super().details(), "delimiter": self._delimiter, **grid}


def _ends_with_total(data: bytearray) -> bool:
    end = data[-4096:].rstrip(b"\r\n,;\t| ")
    found = list(_TOTAL.finditer(end))
    return len(found) == 1 and count_lines(end[found[0].start() + 1 :]) == 0
