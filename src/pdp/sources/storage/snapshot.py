"""How a Delta Lake or Iceberg table sees one of its Parquet files."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

_FIELD_ID = b"PARQUET:field_id"
_STORED_NAMES = b"pdp.stored_names"


def table_field(field: pa.Field, field_id: int | None, stored_names: Sequence[str]) -> pa.Field:
    """Marks a table's field with its id and with the names that files without ids give it."""
    identified = {} if field_id is None else {_FIELD_ID: str(field_id)}
    return field.with_metadata({_STORED_NAMES: json.dumps(stored_names), **identified})


def child_fields(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(at) for at in range(kind.num_fields)]


def with_child_fields(kind: pa.DataType, children: list[pa.Field]) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(children)
    if pa.types.is_map(kind):
        return pa.map_(*children)
    if pa.types.is_list(kind):
        return pa.list_(*children)
    return pa.large_list(*children) if pa.types.is_large_list(kind) else kind


def stored_names(fields: Iterable[pa.Field], stored: Iterable[pa.Field]) -> dict[str, str]:
    """Maps the name of each of a table's fields to its name in a file, if the file stores it.

    Ids come first, since a name may have passed from a dropped column to a new one.
    """
    by_id = {f.metadata[_FIELD_ID]: f.name for f in stored if _FIELD_ID in (f.metadata or {})}
    by_name = {f.name.casefold(): f.name for f in stored} | {f.name: f.name for f in stored}
    found = {}
    for field in fields:
        if by_id and _FIELD_ID in field.metadata:
            matches = [by_id.get(field.metadata[_FIELD_ID])]
        else:
            names = json.loads(field.metadata[_STORED_NAMES])
            matches = [by_name.get(name) or by_name.get(name.casefold()) for name in names]
        if name := next(filter(None, matches), None):
            found[field.name] = name
    return found


def conformed(column: pa.ChunkedArray, stored: pa.DataType, wanted: pa.DataType) -> pa.ChunkedArray:
    """Gives a stored column the table's present names for nested fields, and its widened type."""
    if pa.types.is_nested(wanted) and "struct<" in str(wanted):
        renamed = _renamed(stored, wanted)
        chunks = [chunk.cast(stored).view(renamed) for chunk in column.chunks]
        return pa.chunked_array(chunks, renamed).cast(wanted)
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    widened = any(is_kind(wanted) for is_kind in numbers) or pa.types.is_date(stored)
    return column.cast(wanted) if widened else column


def _renamed(stored: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    olds, news = child_fields(stored), child_fields(wanted)
    if not pa.types.is_struct(stored):
        pairs = zip(olds, news, strict=False)
        return with_child_fields(stored, [a.with_type(_renamed(a.type, b.type)) for a, b in pairs])
    present = {old: wanted.field(new) for new, old in stored_names(news, olds).items()}
    return pa.struct(
        old.with_name(new.name).with_type(_renamed(old.type, new.type))
        if (new := present.get(old.name)) is not None
        else old.with_name(f"dropped {old.name}")
        for old in olds
    )


@dataclass(frozen=True)
class SnapshotView:
    """One data file's place in a table's current snapshot.

    Attributes:
        schema: The table's columns, marked by ``table_field``.
        constants: The values of partition columns and defaults, for columns that are not stored.
        deleted: The sorted positions of the rows that no longer count.
    """

    schema: pa.Schema
    constants: Mapping[str, Any]
    deleted: np.ndarray

    def deleted_within(self, start: int, rows: int) -> np.ndarray:
        """Returns the deleted positions among ``rows`` rows, counted from ``start``."""
        first, last = np.searchsorted(self.deleted, [start, start + rows])
        return self.deleted[first:last] - start

    def digest(self) -> bytes:
        """Returns bytes that change with anything here."""
        return self.schema.serialize().to_pybytes() + (
            repr(self.constants).encode() + self.deleted.tobytes()
        )
