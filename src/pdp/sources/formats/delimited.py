"""CSV and other delimited text."""

import os
import re
import threading
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from pdp.errors import DataError
from pdp.sources.cells import Column, table_of
from pdp.sources.dataset import Verbatim
from pdp.sources.formats import blocks, parsers
from pdp.sources.formats.blocks import ByteBlock
from pdp.sources.formats.headers import Rows, Shape, UnclearError, choose_delimiter, find_shape
from pdp.sources.formats.nulls import number_spellings, with_nulls
from pdp.sources.formats.number_marks import AMBIGUOUS_FORMS, Convention, Marks, count_forms
from pdp.sources.formats.reader import LONGEST_ROW, MOST_COLUMNS, Decoded
from pdp.sources.formats.text import TextReader, count_lines

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 200
_HINT = re.compile(rb'"?sep=([^\w\r\n"])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_TOTAL = re.compile(rb'[\r\n]"?(?:grand )?(?:totals?|sum):?"?[,;\t|]', re.IGNORECASE)

# Whole-file surveys, which the copies of a reader in other splits need not repeat.
_surveys: dict[Any, dict[int, Marks]] = {}
_MOST_SURVEYS = 1024


class _Detected(NamedTuple):
    delimiter: str
    shape: Shape
    start: int
    skip_rows: int


class _Sampled(NamedTuple):
    rows: int
    convention: Convention
    marks: dict[int, Marks]
    rewritten: list[int]


class CsvReader(TextReader):
    format = "csv"
    options: ClassVar[tuple[str, ...]] = (
        *("column_names", "header", "delimiter", "quote", "encoding"),
        *("decimal", "thousands", "skip_rows", "skip_bad_rows"),
    )

    _follows_commas = False

    def follow(self, first: Self) -> None:
        self._follows_commas = Marks.COMMA in first._sampled.convention.shown

    @property
    def _quote(self) -> str:
        return '"' if self.source.quote is None else self.source.quote

    def _given_delimiter(self) -> str | None:
        return self.source.delimiter

    @cached_property
    def _detected(self) -> _Detected:
        start, delimiter = self._after_preamble(), self._given_delimiter()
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
        """The first rows, as each likely delimiter cuts them."""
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
                        rows, mark, self._quote, _HEAD_ROWS, self._block_encoding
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

    def column_names(self) -> Sequence[str]:
        return [name for name in self._detected.shape.names if name is not None]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self._detected.shape.names) if name is not None}

    def _cut(self, data: bytearray) -> int:
        return parsers.csv_cut(data, self._detected.delimiter, self._quote)

    def _parse(
        self, block: ByteBlock, positions: Sequence[int], skip_bad: bool
    ) -> tuple[list[pa.StringArray], int, int]:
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
        null_numbers = number_spellings(self.source.null_values)
        for at, name in enumerate(columns):
            if not isinstance(name, Verbatim):
                arrays[at] = with_nulls(self._plain_numbers(arrays[at], name, block), null_numbers)
        if block.last and skipped == 0:
            self._warn_of_total(block.data)
        return Decoded(table_of(columns, [Column(array, True) for array in arrays], rows), skipped)

    def _warn_of_total(self, data: bytearray) -> None:
        end = data[-4096:].rstrip(b"\r\n,;\t| ")
        found = list(_TOTAL.finditer(end))
        if len(found) == 1 and count_lines(end[found[0].start() + 1 :]) == 0:
            warnings.warn(
                f"The last row of {self.file.name} looks like a total, and is read as data. Remove "
                "it if it is one.",
                stacklevel=2,
            )

    @cached_property
    def _sampled(self) -> _Sampled:
        sample, positions = self._sample(), list(self._positions.values())
        arrays, rows, _ = self._parse(sample, positions, skip_bad=True)
        counts = count_forms(arrays)
        given = Convention(
            self._detected.delimiter,
            self.source.decimal,
            self.source.thousands,
            doubtful=self._follows_commas,
        )
        convention = given.having_seen(counts)
        marks, rewritten = {}, []
        for at, count in zip(positions, counts, strict=True):
            marks[at] = convention.decide(count, whole=sample.last)
            changed = count[parsers.Form.POINT_GROUPED :].sum()
            if changed - (marks[at] is Marks.POINT) * count[parsers.Form.ONE_DOT]:
                rewritten.append(at)
        return _Sampled(rows, convention, marks, rewritten)

    @property
    def _sample_rows(self) -> int:
        return self._sampled.rows

    def _surveyed(self) -> dict[int, Marks]:
        """Reads the whole file, to decide the columns that the sample left open."""
        key = (self.file, self.source, self._follows_commas)
        with _survey_lock():
            if key not in _surveys:
                _, convention, marks, _ = self._sampled
                positions = [at for at in marks if marks[at] is Marks.OPEN]
                counts = np.zeros((len(positions), len(parsers.Form)), np.int64)
                with self._all_blocks() as all_blocks:
                    for block in all_blocks:
                        counts += count_forms(self._parse(block, positions, skip_bad=True)[0])
                if len(_surveys) >= _MOST_SURVEYS:
                    del _surveys[next(iter(_surveys))]
                _surveys[key] = {
                    at: convention.decide(count, whole=True, late=True)
                    for at, count in zip(positions, counts, strict=True)
                }
            return _surveys[key]

    def _plain_numbers(self, cells: pa.StringArray, name: str, block: ByteBlock) -> pa.StringArray:
        marks = self._sampled.marks[at := self._positions[name]]
        if marks is Marks.OPEN and self._sampled.convention.needs_decision(cells):
            marks = self._surveyed()[at]
        if marks is Marks.AMBIGUOUS:
            if (unclear := np.isin(parsers.number_forms(cells), AMBIGUOUS_FORMS)).any():
                problem = (
                    "may have a decimal mark or a thousands mark. Say which is the decimal one"
                )
                cell = cells[int(unclear.argmax())].as_py()
                raise self._bad_number(block, name, cell, f"{cell!r} {problem}")
            return cells
        if marks in (Marks.KEEP, Marks.OPEN):
            return cells
        if not parsers.has_number_marks(cells, dots=marks is Marks.COMMA):
            return cells
        try:
            return parsers.without_number_marks(cells, marks.value, self.source.thousands)
        except parsers.ParseError as error:
            problem = f"{error} among decimal commas. Mend it, or name the decimal mark"
            raise self._bad_number(block, name, cells[error.position].as_py(), problem) from None

    def _bad_number(self, block: ByteBlock, name: str, cell: str, problem: str) -> DataError:
        data, at = self._utf8(block), self._positions[name]
        rows = parsers.csv_head(data, self._detected.delimiter, self._quote, len(data))
        start = next((row.start for row in rows if row.cells[at : at + 1] == [cell]), 0)
        return DataError(
            f"{self.file.name}, {self._place(block.start, data[:start])}, column {name!r}: "
            f"{problem} with Source(..., decimal='.') or decimal=','."
        )

    def details(self) -> dict[str, object]:
        delimiter, shape, _, skip_rows = self._detected
        details = {**super().details(), "delimiter": delimiter, "header": shape.start > shape.top}
        if skip_rows:
            details["skip_rows"] = skip_rows
        marks = self._sampled.marks
        decimals = {
            shape.names[at]: marks[at].value
            for at in self._sampled.rewritten
            if marks[at] in (Marks.POINT, Marks.COMMA)
        }
        if decimals:
            details["decimal"] = decimals
        return details


_locks: dict[int, threading.Lock] = {}


def _survey_lock() -> threading.Lock:
    """One for each process, since a fork may copy a lock that is held."""
    return _locks.setdefault(os.getpid(), threading.Lock())
