"""Which rows a loader keeps."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdp.errors import DataError, OptionError
from pdp.sources.dataset import Chunk, Dataset, is_untyped

Condition: TypeAlias = pc.Expression | Callable[[pa.Table], Any]
_ROW = "pdp.row"


@dataclass(frozen=True)
class KeptRows(Chunk):
    """The rows of a chunk that a filter kept, which are still named by their place in the file."""

    kept: NDArray[np.int64] = field(kw_only=True)

    @classmethod
    def of(cls, chunk: Chunk, columns: Sequence[str], kept: NDArray[np.int64]) -> "KeptRows":
        table = _plain(chunk.table.select(list(columns)), decode=False).take(kept)
        return cls(table, chunk.origin, chunk.first_row, kept=kept)

    def place(self, row: int) -> str:
        return super().place(int(self.kept[row]))


def span(chunk: Chunk) -> str:
    """Names all rows of a chunk in a message."""
    return f"the {len(chunk.table):,} rows from {chunk.place(0)}"


@dataclass(frozen=True)
class RowFilter:
    """A condition, and the columns that it is shown."""

    condition: Condition
    columns: tuple[str, ...]

    @classmethod
    def of(
        cls,
        condition: Condition,
        columns: Sequence[str] | None,
        dataset: Dataset,
        read_anyway: Sequence[str],
    ) -> "RowFilter":
        if columns is None and isinstance(condition, pc.Expression):
            # An expression does not list its fields, but it prints them.
            printed = str(condition)
            offered = dict.fromkeys([*dataset.column_names, *read_anyway])
            columns = [
                name for name in offered if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", printed)
            ]
        # A name can carry a hint on how to read it, and counting must read as loading does.
        hinted = {name: name for name in read_anyway}
        names = dict.fromkeys(read_anyway if columns is None else columns)
        return cls(condition, tuple(hinted.get(name, name) for name in names))

    def kept(self, chunk: Chunk) -> NDArray[np.int64]:
        """The indices of the rows that pass, rising."""
        table = _plain(chunk.table.select(list(self.columns)), decode=True)
        try:
            if isinstance(self.condition, pc.Expression):
                numbered = table.append_column(_ROW, pa.array(np.arange(len(chunk.table))))
                return np.sort(numbered.filter(self.condition)[_ROW].to_numpy())
            mask = self.condition(table)
        except Exception as error:
            raise DataError(self._explain(error, chunk, table)) from error
        return np.flatnonzero(_checked(mask, len(chunk.table)))

    def _explain(self, error: Exception, chunk: Chunk, table: pa.Table) -> str:
        said = str(error).partition("\n")[0]
        message = (
            f"The filter failed on {span(chunk)} with {type(error).__name__}: {said}. It sees "
            f"the columns {list(self.columns)}; name others in filter_columns."
        )
        if any(map(is_untyped, table.schema)):
            message += ' The cells of a text file are strings: use .cast("float64") for numbers.'
        return message


def _plain(table: pa.Table, *, decode: bool) -> pa.Table:
    """Without string views, which few functions take, and on request without dictionaries."""
    for at, column in enumerate(table.schema):
        kind = _plain_type(column.type)
        if kind != column.type and (decode or not pa.types.is_dictionary(column.type)):
            table = table.set_column(at, column.with_type(kind), _cast(table.column(at), kind))
    return table


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        item = _plain_type(kind.value_type)
        return kind if item == kind.value_type else pa.large_list(kind.value_field.with_type(item))
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return views[kind] if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind) else kind


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(column.type.index_type, kind))
    return column.cast(kind)


def _checked(mask: Any, rows: int) -> NDArray[np.bool_]:
    if not isinstance(mask, pa.Array | pa.ChunkedArray):
        cells = np.asarray(mask)
        mask = pa.array(cells, from_pandas=True) if cells.ndim == 1 else mask
    if isinstance(mask, pa.Array | pa.ChunkedArray):
        if len(mask) == rows and mask.type in (pa.bool_(), pa.null()):
            return mask.cast(pa.bool_()).fill_null(False).to_numpy(zero_copy_only=False)
        got = f"{len(mask):,} values of type {mask.type}"
    else:
        got = f"a {type(mask).__name__}"
    raise OptionError(
        f"Loader: the filter must return one boolean for each of the {rows:,} rows that it is "
        f"given, but it returned {got}."
    )
