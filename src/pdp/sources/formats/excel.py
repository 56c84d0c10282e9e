"""Excel workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import datetime as dt
import io
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain, count, islice, takewhile
from typing import Any, BinaryIO

import pyarrow as pa

from pdp.errors import DataError, OptionError, import_extra, suggest
from pdp.sources.formats.delimited import CsvReader
from pdp.sources.formats.text import PieceStream
from pdp.sources.storage.spool import Pieces, spooled

_PIECE_ROWS = 1000


class ExcelReader(CsvReader):
    format = "xlsx"
    options = (
        "sheet",
        "column_names",
        "header",
        "decimal",
        "thousands",
        "skip_rows",
        "skip_bad_rows",
    )
    _declared = "utf-8"

    @property
    def _seekable(self) -> bool:
        return False

    def _given_delimiter(self) -> str:
        return ","

    @contextmanager
    def _workbook(self) -> Iterator[Any]:
        openpyxl = import_extra("openpyxl", extra="xlsx", purpose="Reading a workbook")
        with self.file.open() as stream:
            # A workbook within an archive cannot seek.
            stored = stream if self.file.seekable else io.BytesIO(stream.read())
            try:
                with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
                    book = openpyxl.load_workbook(
                        stored, read_only=True, data_only=True, keep_links=False
                    )
                with closing(book):
                    yield book
            except (DataError, OptionError, MemoryError):
                raise
            except Exception as error:
                if isinstance(error, OSError) and error.errno:
                    raise
                raise DataError(
                    f"{self.file.name} is damaged or is not a workbook: {error}. Save it again "
                    "as .xlsx."
                ) from error

    @cached_property
    def _sheet(self) -> str:
        with self._workbook() as book:
            names, wanted = [sheet.title for sheet in book.worksheets], self.source.sheet
            if isinstance(wanted, int) and wanted < len(names):
                return names[wanted]
            if wanted in names:
                return str(wanted)
            if wanted is not None:
                raise OptionError(
                    f"{self.file.name} has no sheet {wanted!r}. {suggest(wanted, names)}"
                )
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            widths = {sheet.title: _table_width(sheet) for sheet in visible}
        # A sheet of one column beside a table holds notes.
        tables = [name for name in widths if widths[name] > 1] or list(filter(widths.get, widths))
        if len(tables) > 1:
            raise DataError(
                f"{self.file.name} has several sheets with tables: {', '.join(map(repr, tables))}. "
                f"Choose one with Source(..., sheet={tables[0]!r})."
            )
        return (tables or names)[0]

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        # Parsing XML is slow, so each process does it once.
        key = (self.file, self._sheet)
        yield PieceStream.of(takewhile(len, (spooled(key, at, self._as_csv) for at in count())))

    def _as_csv(self) -> Pieces:
        with self._workbook() as book:
            rows = _rows(book[self._sheet])
            first = list(islice(rows, _PIECE_ROWS))
            width, rows = max(map(len, first), default=0), chain(first, rows)
            while some := list(islice(rows, _PIECE_ROWS)):
                text = io.StringIO()
                padded = (row + [""] * (width - len(row)) if row else row for row in some)
                csv.writer(text).writerows(padded)
                yield pa.py_buffer(text.getvalue().encode(errors="replace"))
        yield pa.py_buffer(b"")

    def details(self) -> dict[str, object]:
        details = super().details()
        del details["encoding"], details["delimiter"]
        return {"sheet": self._sheet, **details}


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers state a wrong size.
    for values in sheet.iter_rows(values_only=True):
        row = list(map(_text, values))
        while row and not row[-1]:
            row.pop()
        yield row


def _table_width(sheet: Any) -> int:
    """How many cells at least two of the first rows fill."""
    filled = sorted(len(row) - row.count("") for row in islice(_rows(sheet), 100))
    return filled[-2] if len(filled) > 1 else 0


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        return repr(value) + "0" * (repr(value)[-4:-3] == "." and "e" not in repr(value))
    if isinstance(value, dt.datetime):
        return value.isoformat(" ") if value.time() != dt.time() else value.date().isoformat()
    return str(value)
