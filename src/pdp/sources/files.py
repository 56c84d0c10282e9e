"""A dataset of one or more files."""

import hashlib
import re
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa
import torch

from pdp.errors import DataError, OptionError
from pdp.sources.ahead import run_ahead
from pdp.sources.dataset import CHUNK_ROWS, UNTYPED, Chunk, Dataset, Layout, Split, Verbatim
from pdp.sources.formats.delimited import CsvReader
from pdp.sources.formats.excel import ExcelReader
from pdp.sources.formats.ipc import ArrowReader
from pdp.sources.formats.json_lines import JsonReader
from pdp.sources.formats.parquet import ParquetReader
from pdp.sources.formats.reader import Decoded, Part, Reader
from pdp.sources.formats.tfrecord import TfRecordReader
from pdp.sources.names import Names, fold
from pdp.sources.options import SourceOptions
from pdp.sources.storage.file import SUFFIXES, File, suffix
from pdp.sources.storage.finding import find_files

_READERS: dict[str, type[Reader]] = {
    reader.format: reader
    for reader in (CsvReader, ParquetReader, ArrowReader, JsonReader, ExcelReader, TfRecordReader)
}
_SIGNATURES = {
    rb"PAR[1E][\x15P]": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04": "xlsx",
    rb"(?s).{4}\0\0\0\0.{4}[\n\x12]": "tfrecord",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*("|\})': "jsonl",
}
_MOST_THREADS = 4
_FINGERPRINT_BYTES = 256 << 20
_PAGE = 1 << 16


def _open_reader(file: File, source: SourceOptions) -> Reader:
    name = source.format
    if name is None:
        start = file.head(256)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise DataError(
                f"{file.name} is an old or password-protected Excel file. Save it as .xlsx or CSV."
            )
        signed = (name for signature, name in _SIGNATURES.items() if re.match(signature, start))
        ending = suffix(file.name)
        name = next(signed, None) or SUFFIXES.get(ending, "jsonl" if ending == "json" else "csv")
    kind = _READERS[name]
    for option in source._given:
        if option not in (*kind.options, "format", "null_values"):
            raise OptionError(
                f"Source: {option} does not apply to {file.name}, which is read as {name}. Leave "
                "it out, or set format."
            )
    # The reader travels with each split, and needs no list of its fellows.
    return kind(file, replace(source, path=file.name))


@dataclass(frozen=True)
class _Selection:
    """The columns that a caller wants, and where each comes from in one file."""

    wanted: Sequence[str]
    # For each, the file's own name for it, or None if the file does not store it.
    found: Sequence[str | None]
    partition: dict[str, str]

    @classmethod
    def of(cls, reader: Reader, columns: Sequence[str]) -> "_Selection":
        partition = {fold(key): value for key, value in reader.file.partition}
        names = reader.names_for([name for name in columns if fold(name) not in partition])
        stored = [
            name
            for name in columns
            if name in names or not (reader.sparse or fold(name) in partition)
        ]
        spelled = {
            name: Verbatim(found) if isinstance(name, Verbatim) else found
            for name, found in zip(stored, names.resolve(stored), strict=True)
        }
        return cls(columns, [spelled.get(name) for name in columns], partition)

    @property
    def stored(self) -> list[str]:
        return [name for name in dict.fromkeys(self.found) if name is not None]

    def arrange(self, table: pa.Table) -> pa.Table:
        if list(self.wanted) == self.stored:
            return table
        positions = {name: at for at, name in enumerate(self.stored)}
        fields, arrays = [], []
        for name, found in zip(self.wanted, self.found, strict=True):
            if found is not None:
                fields.append(table.field(positions[found]).with_name(name))
                arrays.append(table.column(positions[found]))
            elif value := self.partition.get(fold(name)):
                fields.append(pa.field(name, pa.string(), metadata=UNTYPED))
                arrays.append(pa.repeat(value, len(table)))
            else:
                fields.append(pa.field(name, pa.null()))
                arrays.append(pa.nulls(len(table)))
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


@dataclass(frozen=True)
class FileSplit(Split):
    reader: Reader
    part: Part
    rows: int
    first_row: int
    origin: str | None

    def read(self, columns: Sequence[str], *, threads: bool = True) -> Chunk:
        selection = _Selection.of(self.reader, columns)
        table = self.reader.read(self.part, selection.stored, threads)
        if len(table) != self.rows:
            raise DataError(f"{self.origin} changed while it was in use. Open it again.")
        return Chunk(selection.arrange(table), self.origin, self.first_row)


class FileSet(Dataset):
    """The files of a ``Source``. Each is opened and detected when it is first needed."""

    def __init__(self, source: SourceOptions) -> None:
        self.source = source
        self._files = find_files(source)
        self._opened: dict[int, list[Reader]] = {}
        self._skipped: dict[Reader, int] = {}

    def _readers(self) -> Iterator[Reader]:
        """The readers of all files, except that empty ones are passed over."""
        first = None
        for at, stored in enumerate(self._files):
            if at not in self._opened:
                files = [file for file in stored.unpacked() if file.head(1)]
                readers = [_open_reader(file, self.source) for file in files]
                for reader in readers:
                    if type(first := first or reader) is type(reader) and first is not reader:
                        reader.follow(first)
                self._opened[at] = readers
            for reader in self._opened[at]:
                first = first or reader
                yield reader
        if first is None:
            raise DataError(f"{self._files[0].name} is empty. Check the step that wrote it.")

    def _defining(self) -> Iterator[Reader]:
        """The readers whose columns are the dataset's: the first, or all if rows name their own."""
        for reader in self._readers():
            yield reader
            if not reader.sparse:
                return

    @cached_property
    def column_names(self) -> Sequence[str]:
        names: list[str] = []
        for reader in self._defining():
            for more in (reader.names.all, [key for key, _ in reader.file.partition]):
                known = Names(names)
                names += [name for name in more if name not in known]
        return tuple(names)

    def has_column(self, name: str) -> bool:
        return any(
            name in Names(key for key, _ in reader.file.partition)
            or name in reader.names_for([name])
            for reader in self._defining()
        )

    def _require(self, columns: Sequence[str]) -> None:
        """Refuses a column that no file has, which sparse files would give as all missing."""
        if next(self._readers()).sparse and not all(map(self.has_column, columns)):
            where = self._files[0].name + (" and the other files" if self._files[1:] else "")
            Names(self.column_names, where).resolve(columns)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        self._require(columns)
        threads = max(1, min(_MOST_THREADS, torch.get_num_threads()))
        row = skipped = 0
        with closing(run_ahead(self._jobs(columns), threads)) as results:
            for reader, decoded in results:
                if decoded is None:
                    self._count_skipped(reader, skipped)
                    row = skipped = 0
                    continue
                rows = len(decoded.table)
                for start in range(0, rows, CHUNK_ROWS):
                    table = decoded.table.slice(start, min(CHUNK_ROWS, rows - start))
                    yield Chunk(table, reader.file.name, row + start)
                row += rows
                skipped += decoded.skipped

    def _jobs(
        self, columns: Sequence[str]
    ) -> Generator[Callable[[], tuple[Reader, Decoded | None]]]:
        def run(
            reader: Reader, selection: _Selection, job: Callable[[], Decoded] | None
        ) -> tuple[Reader, Decoded | None]:
            if job is None:  # The end of a file.
                return reader, None
            table, skipped = job()
            return reader, Decoded(selection.arrange(table), skipped)

        for reader in self._readers():
            selection = _Selection.of(reader, columns)
            with closing(reader.jobs(selection.stored)) as jobs:
                for job in jobs:
                    yield partial(run, reader, selection, job)
            yield partial(run, reader, selection, None)

    @cached_property
    def _splits(self) -> Sequence[Split]:
        splits = []
        for reader in self._readers():
            parts, row = reader.parts(), 0
            self._count_skipped(reader, sum(part.skipped for part in parts))
            for part in parts:
                if part.rows:
                    splits.append(FileSplit(reader, part, part.rows, row, reader.file.name))
                row += part.rows
        return tuple(splits)

    def splits(self) -> Sequence[Split]:
        return self._splits

    def _count_skipped(self, reader: Reader, rows: int) -> None:
        if rows and reader not in self._skipped:
            noun = "row" if rows == 1 else "rows"
            warnings.warn(f"Skipped {rows:,} bad {noun} in {reader.file.name}.", stacklevel=2)
            self._skipped[reader] = rows

    def estimated_rows(self) -> int | None:
        first = next(self._readers())
        if first.file.member or (rows := first.estimated_rows()) is None:
            return None
        return round(rows * sum(file.size for file in self._files) / first.file.size)

    def describe(self, most: int | None = None) -> Sequence[Layout]:
        layouts: list[Layout] = []
        for reader in self._readers():
            if len(layouts) == most:
                break
            details = reader.details()
            if reader.file.compression:
                details["compression"] = reader.file.compression
            if reader.source.null_values:
                details["null_values"] = reader.source.null_values
            if reader in self._skipped:
                details["skipped_rows"] = self._skipped[reader]
            layouts.append(Layout(reader.file.name, reader.format, details))
        return layouts

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Covers every byte of a small dataset, and of a large one evenly spread pages."""
        digest = hashlib.sha256(repr(self.source._given).encode())
        whole = sum(file.size for file in self._files) <= _FINGERPRINT_BYTES // 8
        pages = max(2, min(64, _FINGERPRINT_BYTES // _PAGE // len(self._files)))
        for file in self._files:
            digest.update(repr((file.size, file.partition)).encode())
            with file.open_stored() as stream:
                if whole or file.size <= pages * _PAGE:
                    digest.update(stream.read())
                    continue
                for page in range(pages):
                    stream.seek(page * (file.size - _PAGE) // (pages - 1))
                    digest.update(stream.read(_PAGE))
        return digest.hexdigest()
