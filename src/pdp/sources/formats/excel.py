"""One sheet of an Excel workbook. Its cells are text without a type, as those of a CSV file are."""

import datetime as dt
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import count, islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pdp.errors import DataError, OptionError, suggest
from pdp.sources.cells import TypedValues, cell_text, table_of
from pdp.sources.formats import blocks
from pdp.sources.formats.grid import HEAD_ROWS, TOTAL_PATTERN, Cells, GridReader
from pdp.sources.formats.headers import Shape, UnclearError, find_shape
from pdp.sources.formats.nulls import number_spellings, with_nulls
from pdp.sources.formats.parsers import SampleRow
from pdp.sources.formats.reader import SKIP_HINT, Decoded, Part
from pdp.sources.formats.workbook import Workbook, open_workbook
from pdp.sources.memory.frames import serialized
from pdp.sources.storage.spool import Pieces, spooled

_PIECE_ROWS = 1024
# A piece of a sheet is a table with a row for each cell that is not empty.
_PIECE = pa.schema(
    {"row": pa.int32(), "column": pa.int32(), "text": pa.string(), "is_number": pa.bool_()}
)


class _Grid:
    """The data rows among some pieces.

    Attributes:
        rows: The sheet's number for each row that fits within the table's columns.
        too_wide: The numbers of the other rows.
    """

    def __init__(self, pieces: Iterable[pa.Table], shape: Shape) -> None:
        cells = pa.concat_tables([_PIECE.empty_table(), *pieces])
        rows, columns = cells["row"].to_numpy(), cells["column"].to_numpy()
        self._text, self._is_number = (cells[n].combine_chunks() for n in ("text", "is_number"))
        self.too_wide = np.unique(rows[(rows > shape.start) & (columns >= len(shape.names))])
        kept = np.flatnonzero((rows > shape.start) & ~np.isin(rows, self.too_wide))
        self._cells = kept[np.argsort(columns[kept], kind="stable")]
        self._columns = columns[self._cells]
        self.rows, self._row_indices = np.unique(rows[self._cells], return_inverse=True)

    def column(self, position: int) -> tuple[pa.StringArray, pa.BooleanArray]:
        """Returns the cells of a column, and whether the workbook stores each as a number."""
        own = slice(*np.searchsorted(self._columns, [position, position + 1]))
        cells = np.full(len(self.rows), -1)
        cells[self._row_indices[own]] = self._cells[own]
        indices = pa.array(cells, mask=cells < 0)
        return self._text.take(indices), self._is_number.take(indices)


class ExcelReader(GridReader):
    """A part is the pieces from ``start`` to ``stop``."""

    format = "xlsx"
    options = (
        *("sheet", "column_names", "header"),
        *("decimal", "thousands", "skip_rows", "skip_bad_rows"),
    )
    # Marks in numbers are judged as in the CSV file that Excel would save.
    _delimiter = ","

    @cached_property
    def _sheet(self) -> str:
        with open_workbook(self.file) as book:
            names, wanted = list(book.sheets), self.source.sheet
            if isinstance(wanted, int) and wanted < len(names):
                return names[wanted]
            if wanted in names:
                return str(wanted)
            if wanted is not None or not names:
                raise OptionError(
                    f"{self.file.name} has no sheet {wanted!r}. {suggest(wanted, names)}"
                )
            widths = {name: _table_width(book, name) for name in names if book.sheets[name]}
        # A sheet of one column beside a table holds notes.
        tables = [name for name in widths if widths[name] > 1] or list(filter(widths.get, widths))
        if len(tables) > 1:
            raise DataError(
                f"{self.file.name} has several sheets with tables: {', '.join(map(repr, tables))}. "
                f"Choose one with Source(..., sheet={tables[0]!r})."
            )
        return (tables or names)[0]

    def _parse(self) -> Pieces:
        """Yields the serialized pieces, and then an empty buffer to mark the end."""
        with open_workbook(self.file) as book:
            cells, rows, size = [], 0, 0
            for row in _filled_rows(book, self._sheet):
                cells += row
                rows, size = rows + 1, size + sum(len(text) + 1 for _, _, text, _ in row)
                if rows == _PIECE_ROWS or size >= min(blocks.SAMPLE_BYTES, blocks.SPLIT_BYTES):
                    yield _serialized_piece(cells)
                    cells, rows, size = [], 0, 0
            if cells:
                yield _serialized_piece(cells)
        yield pa.py_buffer(b"")

    def _pieces(self, indices: Iterable[int]) -> Iterator[pa.Table]:
        # Parsing XML is slow, so each process does it once.
        stored = (spooled((self.file, self._sheet), at, self._parse) for at in indices)
        return (pa.ipc.open_stream(piece).read_all() for piece in takewhile(len, stored))

    def _runs(self, most_bytes: int) -> Iterator[tuple[list[pa.Table], bool]]:
        """Yields the pieces in runs of about a split's size, and whether each run is the last."""
        run: list[pa.Table] = []
        size = 0
        for piece in self._pieces(count()):
            if size >= most_bytes or len(run) * _PIECE_ROWS >= blocks.SPLIT_ROWS:
                yield run, False
                run, size = [], 0
            run.append(piece)
            size += (
                _PIECE_ROWS * len(self._shape.names)
                + pc.sum(pc.binary_length(piece["text"])).as_py()
            )
        yield run, True

    @cached_property
    def _shape(self) -> Shape:
        """Its positions count the rows of the sheet from 0."""
        source, found = self.source, dict[int, dict[int, str]]()
        size = 0
        for piece in self._pieces(count()):
            piece = piece.filter(pc.greater(piece["row"], min(source.skip_rows or 0, 1 << 30)))
            for row, column, text in zip(*piece.select(range(3)).to_pydict().values(), strict=True):
                found.setdefault(row, {})[column] = text
            if len(found) >= HEAD_ROWS or (size := size + piece.nbytes) > blocks.CHUNK_BYTES:
                break
        head = dict(islice(found.items(), HEAD_ROWS))
        width = 1 + max(map(max, head.values()), default=-1)
        rows = [SampleRow(n - 1, n, [head[n].get(at, "") for at in range(width)]) for n in head]
        if not rows and not source.column_names:
            raise DataError(f"{self.file.name} has no rows. Check it, and skip_rows.")
        if rows and len(source.column_names or ()) > width:
            raise OptionError(
                f"{self.file.name} has {width} columns, but column_names has more. Give one name "
                "for each column."
            )
        if not rows:
            return Shape(source.column_names or (), 0, 0, source.skip_rows or 0)
        try:
            titles = source.skip_rows is None
            return find_shape(rows, source.column_names, source.header, titles=titles)
        except UnclearError as error:
            raise DataError(f"{self.file.name}, row {error.row.stop}: {error}.") from None

    def _evidence(self, grid: _Grid, position: int) -> pa.StringArray:
        """Returns a column to judge marks by. A stored 1.234 must not pass for a thousand."""
        text, is_number = grid.column(position)
        fractions = pc.and_(is_number, pc.match_substring(text, "."))
        return with_nulls(pc.if_else(fractions, "0.5", text), self.source.null_values)

    def _sample_cells(self, positions: Sequence[int]) -> tuple[Cells, int, bool]:
        run, is_last = next(self._runs(blocks.SAMPLE_BYTES))
        grid = _Grid(run, self._shape)
        return [self._evidence(grid, at) for at in positions], len(grid.rows), is_last

    def _all_cells(self, positions: Sequence[int]) -> Generator[Cells]:
        for run, _ in self._runs(blocks.SPLIT_BYTES):
            grid = _Grid(run, self._shape)
            yield [self._evidence(grid, at) for at in positions]

    def _decode(self, run: Iterable[pa.Table], is_last: bool, columns: Sequence[str]) -> Decoded:
        grid, markers = _Grid(run, self._shape), self.source.null_values
        if len(grid.too_wide) and not self.source.skip_bad_rows:
            raise DataError(
                f"{self.file.name}, row {grid.too_wide[0]}: there is a cell to the right of the "
                f"table's {len(self._shape.names)} columns.{SKIP_HINT}"
            )
        found = []
        for name in columns:
            cells, is_number = grid.column(self._positions[name])
            cells = with_nulls(cells, markers)
            # Only text can have decimal commas or thousands marks.
            text = cells.take(pc.if_else(is_number, None, np.arange(len(cells))))
            text = self._plain_numbers(text, name, lambda row: f"row {grid.rows[row]}")
            numbers = with_nulls(cells, number_spellings(markers))
            found.append(TypedValues(pc.if_else(is_number, numbers, text), untyped=True))
        last = grid.column(0)[0][-1].as_py() if is_last and len(grid.rows) else None
        is_total = len(self._positions) > 1 and re.fullmatch(TOTAL_PATTERN, last or "")
        warnings = (self._total_warning(),) if is_total else ()
        return Decoded(table_of(columns, found, len(grid.rows)), len(grid.too_wide), warnings)

    def jobs(self, columns: Sequence[str]) -> Generator[Callable[[], Decoded]]:
        for run, is_last in self._runs(blocks.SPLIT_BYTES):
            yield partial(self._decode, run, is_last, columns)

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        for run, is_last in self._runs(blocks.SPLIT_BYTES):
            decoded, start = self._decode(run, is_last, ()).warned(), parts[-1].stop if parts else 0
            parts.append(Part(len(decoded.table), 0, start, start + len(run), decoded.skipped))
        return parts

    def read(self, part: Part, columns: Sequence[str], threads: bool) -> pa.Table:
        return self._decode(self._pieces(range(part.start, part.stop)), False, columns).table

    def estimated_rows(self) -> int | None:
        _, rows, is_whole = self._sample_cells(())
        return rows if is_whole else None

    def details(self) -> dict[str, object]:
        return {"sheet": self._sheet, **self._grid_details(self._shape.top)}


def _filled_rows(book: Workbook, sheet: str) -> Iterator[list[tuple[int, int, str, bool]]]:
    """Yields the cells of each row that has any, with the fields of a piece."""
    for row, values in book.rows(sheet):
        cells = [(row, at, _text(v), type(v) in (int, float)) for at, v in values.items()]
        if filled := [cell for cell in cells if cell[2]]:
            yield filled


def _serialized_piece(cells: list[tuple[int, int, str, bool]]) -> pa.Buffer:
    # Compression keeps a long shared string that many cells repeat from filling the disk.
    return serialized(pa.table(list(zip(*cells, strict=True)), schema=_PIECE), compression="lz4")


def _table_width(book: Workbook, sheet: str) -> int:
    """Returns how many cells at least two of the first rows fill."""
    filled = sorted(map(len, islice(_filled_rows(book, sheet), 100)))
    return filled[-2] if len(filled) > 1 else 0


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip(" \t")
    if isinstance(value, dt.datetime):
        return value.isoformat(" ") if value.time() != dt.time() else value.date().isoformat()
    return cell_text(value) or ""
