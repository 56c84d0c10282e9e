"""Files, and the options for reading them."""

from collections.abc import Sequence
from dataclasses import dataclass

from pdp.sources.dataset import Dataset, Layout
from pdp.sources.options import SourceOptions
from pdp.sources.storage.retrying import RETRIES


@dataclass(frozen=True, repr=False)
class Source(SourceOptions):
    """Files with explicit reading options. Whatever is left out is detected, file by file.

    Args:
        path: A file, folder, glob or fsspec URL, or a list of them.
        format: ``"csv"``, ``"parquet"``, ``"arrow"``, ``"jsonl"``, ``"xlsx"`` or ``"tfrecord"``.
        column_names: Names for the columns of a file without a header.
        header: Whether a row of names precedes the data. With ``column_names``, True replaces it.
        delimiter: The characters between cells, or ``"whitespace"`` for any run of spaces.
        quote: The character around cells that hold delimiters or line breaks; ``""`` for none.
        escape: Whether a backslash escapes the next character, as in a database's dump.
        encoding: The text encoding, by any name that Python knows.
        decimal: The decimal mark, ``"."`` or ``","``.
        thousands: The mark between groups of digits: ``","``, ``"."``, ``" "`` or ``"'"``;
            ``""`` if there is none.
        null_values: Cells that mean "missing" in every column, besides empty ones.
        skip_rows: How many lines precede the header, or the data if there is no header.
        skip_rows_after_header: How many rows of labels or units follow the header.
        skip_footer: How many lines follow the data, not counting blank ones.
        skip_bad_rows: Leave out malformed rows and warn of their number, instead of failing.
        sheet: The name of a workbook's sheet, or its index from 0.
        list_columns: The features of a TFRecord file that are lists even where they hold one value.
        storage_options: Arguments for the fsspec file system of a URL.
    """

    def detect(self) -> Sequence[Layout]:
        """How each file will be read: its ``path``, ``format`` and ``details``."""
        return open_files(self).describe()


def open_files(source: Source, retries: int = RETRIES) -> Dataset:
    """The dataset of a source's files."""
    from pdp.sources.files import FileSet  # A server that sees only rows never loads the readers.

    return FileSet(source, retries)
