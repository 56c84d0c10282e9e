"""Builds the columns that a caller asks for from what one file stores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pdp.errors import FileError, warn
from pdp.sources.dataset import MARKS_SETTLED, UNTYPED, nulls_given
from pdp.sources.formats.grid import GridReader
from pdp.sources.formats.parquet import ParquetReader
from pdp.sources.formats.reader import Reader
from pdp.sources.marks import renamed
from pdp.sources.names import Names, fold
from pdp.sources.nested import NestedNames, Path, holds_structs, member_of_column
from pdp.sources.storage.snapshot import SnapshotView, conformed, stored_names

_Made = tuple[pa.Field, pa.Array | pa.ChunkedArray]
# Makes one wanted column from the table of stored columns.
_Maker = Callable[[pa.Table], _Made]


def own_names(reader: Reader, columns: Sequence[str] | None = None) -> Names:
    """Returns the names of a file's columns, or just enough of them to look up ``columns``.

    A file of a Delta Lake or Iceberg table has the columns of that table.
    """
    if view := reader.file.view:
        return NestedNames.of_schema(view.schema, reader.file.name)
    return reader.names if columns is None else reader.names_for(columns)


class Lacking(NamedTuple):
    """Columns that other files have and one file lacks. They are missing values in its rows.

    Attributes:
        lost: Those that the first file has. Columns are often added later, but seldom dropped.
    """

    names: Names = Names(())
    lost: Names = Names(())

    def warn_of(self, columns: Sequence[str], file: str) -> None:
        for name in filter(self.lost.__contains__, columns):
            warn(
                f"{file} has no column {str(name)!r}, which the first file has, so its values are "
                "missing there. If the column has another name in this file, rename it."
            )


class Selection:
    """The columns that a caller wants, and where each comes from in one file.

    Attributes:
        stored: The columns to read, under the file's own names.
    """

    def __init__(self, reader: Reader, columns: Sequence[str], lacking: Lacking) -> None:
        lacking.warn_of(columns, reader.file.name)
        self._reader, self._wanted = reader, list(columns)
        self._positions: dict[str, int] = {}
        partition = {fold(key): value for key, value in reader.file.partition}
        names = own_names(reader, [name for name in columns if fold(name) not in partition])
        own = [
            name
            for name in columns
            if name in names
            or not (reader.sparse or fold(name) in partition or name in lacking.names)
        ]
        spelled = dict(zip(own, names.resolve(own), strict=True))
        members = names.paths if isinstance(names, NestedNames) else {}
        paths = {name: members.get(found, (found,)) for name, found in spelled.items()}
        spelled = {name: path[0] for name, path in paths.items()}
        if view := reader.file.view:
            makers = self._of_table(view, spelled)
        else:
            makers = {name: self._read(renamed(name, found)) for name, found in spelled.items()}
        makers = {name: partial(_member, make, paths[name]) for name, make in makers.items()}
        self._makers = [
            makers.get(name) or partial(_from_folder, partition.get(fold(name))) for name in columns
        ]
        self.stored = list(self._positions)

    def _read(self, stored: str) -> _Maker:
        at = self._positions.setdefault(stored, len(self._positions))
        return lambda table: (table.field(at), table.column(at))

    def _of_table(self, view: SnapshotView, spelled: dict[str, str]) -> dict[str, _Maker]:
        reader = self._reader
        assert isinstance(reader, ParquetReader)
        schema = reader.stored_schema()
        found = stored_names(map(view.schema.field, spelled.values()), schema)

        def make(field: pa.Field, read: _Maker | None, table: pa.Table) -> _Made:
            try:
                if read:
                    stored_type = schema.field(found[field.name]).type
                    column = conformed(read(table)[1], stored_type, field.type)
                else:
                    value = pa.scalar(view.constants.get(field.name), field.type)
                    constant = pa.table([pa.repeat(value, len(table))], [field.name])
                    column = reader.with_nulls(constant).column(0)
            except (pa.ArrowException, TypeError) as error:
                raise FileError(
                    f"Column {field.name!r} of {reader.file.name} does not have its table's type, "
                    f"{field.type}: {error}. Rewrite the table."
                ) from error
            return pa.field(field.name, column.type), column

        return {
            name: partial(
                make, view.schema.field(own), self._read(found[own]) if own in found else None
            )
            for name, own in spelled.items()
        }

    def arrange(self, table: pa.Table) -> pa.Table:
        """Converts the ``stored`` columns to the wanted ones."""
        reader = self._reader
        flags = MARKS_SETTLED if isinstance(reader, GridReader) else {}
        flags = flags | nulls_given(reader.source.null_values)
        as_stored = self._wanted == self.stored and not any(map(holds_structs, table.schema.types))
        if not self._wanted or (as_stored and not (reader.file.view or flags)):
            return table
        made, columns = zip(*(make(table) for make in self._makers), strict=True)
        fields = (
            pa.field(name, field.type, metadata=(field.metadata or {}) | flags or None)
            for field, name in zip(made, self._wanted, strict=True)
        )
        return pa.Table.from_arrays(list(columns), schema=pa.schema(fields))


def _member(make: _Maker, path: Path, table: pa.Table) -> _Made:
    field, column = make(table)
    column = member_of_column(column, path[1:], ".".join(path))
    return field.with_type(column.type), column


def _from_folder(value: str | None, table: pa.Table) -> _Made:
    """Repeats the value of a ``key=value`` folder. Without one, the column is missing."""
    if not value:
        return pa.field("", pa.null()), pa.nulls(len(table))
    return pa.field("", pa.string(), metadata=UNTYPED), pa.repeat(value, len(table))


def without_deleted(table: pa.Table, view: SnapshotView | None, start: int) -> pa.Table:
    """Drops the rows that a table has deleted. ``start`` is the first row's place in its file."""
    if view is None or not len(deleted := view.deleted_within(start, len(table))):
        return table
    if not table.num_columns:
        return table.slice(0, len(table) - len(deleted))
    kept = np.ones(len(table), bool)
    kept[deleted] = False
    return table.filter(kept)
