"""Reads the cells of an Excel workbook through openpyxl, in bounded memory.

``openpyxl.load_workbook`` parses every sheet just to measure it, and builds whatever the XML asks
for. So this calls the steps of that function, and sets limits between them.
"""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from pdp.errors import FileError, PdpError, import_extra
from pdp.sources.storage.file import File

# docs/files.md states these limits. The first is Excel's own.
MOST_ROWS = 1_048_576
_LONGEST_ROW = 8 << 20
_MOST_INFLATION = 100
_MOST_UNSEEKABLE_BYTES = 256 << 20


class _Archive(zipfile.ZipFile):
    """Refuses to open a part that openpyxl would hold in memory, if it inflates too much."""

    name = ""

    def open(self, name: Any, *args: Any, **kwargs: Any) -> IO[bytes]:
        part = self.getinfo(name)
        if part.file_size > max(_LONGEST_ROW, _MOST_INFLATION * part.compress_size):
            raise FileError(
                f"{self.name}: the part {name!r} unpacks to more than {_MOST_INFLATION} times its "
                "size, the limit. Save the workbook again, or save the sheet as CSV."
            )
        return super().open(name, *args, **kwargs)


class _MeteredXml:
    """Counts the bytes that were read since ``used`` was last reset."""

    def __init__(self, stream: IO[bytes], refusal: str) -> None:
        self._stream, self._refusal = stream, refusal
        self.used = 0

    def read(self, size: int) -> bytes:
        self.used += size
        if self.used > _LONGEST_ROW:
            raise FileError(self._refusal)
        return self._stream.read(size)


class Workbook:
    """An open workbook.

    Attributes:
        sheets: Whether each sheet of cells is visible, by its name.
    """

    def __init__(self, stream: IO[bytes], name: str) -> None:
        excel = import_extra("openpyxl.reader.excel", extra="xlsx", purpose="Reading a workbook")
        self._name = name
        self._reader = reader = excel.ExcelReader(stream, data_only=True, keep_links=False)
        reader.archive = _Archive(stream)
        reader.archive.name = name
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            reader.read_manifest()
            reader.read_strings()
            reader.read_workbook()
            excel.apply_stylesheet(reader.archive, reader.wb)
            found = [
                (sheet, link)
                for sheet, link in reader.parser.find_sheets()
                if "chartsheet" not in link.Type and link.target in reader.valid_files
            ]
        self._paths = {sheet.name: link.target for sheet, link in found}
        self.sheets = {sheet.name: sheet.state == "visible" for sheet, _ in found}

    def rows(self, sheet: str) -> Iterator[tuple[int, dict[int, Any]]]:
        """Yields each row's number from 1, and its values by their columns from 0."""
        from openpyxl.worksheet._reader import DATA_TAG, ROW_TAG, WorkSheetParser
        from openpyxl.xml.functions import iterparse

        book, remedy = self._reader.wb, "the limit. Save the sheet as CSV."
        parser = WorkSheetParser(
            None,
            self._reader.shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        too_long = f"{self._name}: a row has more than {_LONGEST_ROW >> 20} MiB, {remedy}"
        with zipfile.ZipFile.open(self._reader.archive, self._paths[sheet]) as stream:
            xml, count = _MeteredXml(stream, too_long), 0
            for _, element in iterparse(xml):
                if element.tag == DATA_TAG:
                    break
                if element.tag == ROW_TAG:
                    number, cells = parser.parse_row(element)
                    if max(count := count + 1, number) > MOST_ROWS:
                        raise FileError(f"{self._name} has more than {MOST_ROWS:,} rows, {remedy}")
                    values = {cell["column"] - 1: cell["value"] for cell in cells}
                    if sum(len(v) for v in values.values() if type(v) is str) > _LONGEST_ROW:
                        raise FileError(too_long)
                    element.clear()
                    parser.row_dimensions.clear()
                    xml.used = 0
                    yield number, values
            while stream.read(1 << 20):  # The checksum is verified at the end.
                pass


@contextmanager
def open_workbook(file: File) -> Iterator[Workbook]:
    """Opens a workbook, and converts whatever openpyxl raises while it is open to ``FileError``."""
    with file.open() as stream:
        if not file.seekable:
            stream = io.BytesIO(stream.read(_MOST_UNSEEKABLE_BYTES))
            if stream.getbuffer().nbytes == _MOST_UNSEEKABLE_BYTES:
                raise FileError(
                    f"{file.name} must be held in memory, and has {_MOST_UNSEEKABLE_BYTES >> 20} "
                    "MiB or more, the limit. Unpack or download it."
                )
        try:
            yield Workbook(stream, file.name)
        except (PdpError, MemoryError, ConnectionError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise FileError(
                f"{file.name} is damaged or is not a workbook: {error}. Save it again as .xlsx."
            ) from error
