"""Finds the members of a column in memory, which holds Arrow structs or Python dicts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pdp.sources import nested
from pdp.sources.cells import is_from


def _as_arrow(values: Any) -> Any:
    """Returns a column whose type has structs as Arrow, and None for any other."""
    if is_from(values, "polars", "Series"):
        values = pa.chunked_array(values) if values.dtype.is_nested() else None
    elif hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
        values = pa.array(values.array)
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return values if is_arrow and nested.holds_structs(values.type) else None


def _as_cells(values: Any) -> Any:
    """Returns a column of Python objects if its first value is a dict or a list of dicts."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        values = np.asarray(values)
    elif not isinstance(values, list | tuple):
        return None
    for cell in values:
        for item in cell if nested.is_list(cell) else (cell,):
            if isinstance(item, Mapping):
                return values
            if not (
                item is None
                or type(item).__name__ == "NAType"
                or (isinstance(item, float) and item != item)
            ):
                return None
    return values


def holds_dicts(values: Any) -> bool:
    """Whether a column holds dicts, or nothing but missing values."""
    return _as_cells(values) is not None


def members_of(values: Any) -> Iterable[nested.Path]:
    if (column := _as_arrow(values)) is not None:
        return nested.members_of_type(column.type)
    return () if (cells := _as_cells(values)) is None else nested.members_of_cells(cells)


def member_of(values: Any, keys: Sequence[Any], name: str) -> Any:
    """Follows keys into a column. With no keys, this only gives stand-ins for lists as lists."""
    if (column := _as_arrow(values)) is not None:
        return nested.member_of_column(column, keys, name)
    if (cells := _as_cells(values)) is None:
        return values
    return [nested.member_of_cell(cell, keys) for cell in cells]
