"""Joins the rows of files that store a column in different types."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def concat_reconciled(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenates tables of the same columns. A column whose types differ becomes text.

    Text holds any value exactly, and every feature reads its values from it.
    """
    for at in range(tables[0].num_columns):
        kinds = {table.field(at).type for table in tables} - {pa.null()}
        if len(kinds) > 1:
            convert = _as_lists if all(map(pa.types.is_nested, kinds)) else _as_text
            tables = [
                table.set_column(at, table.field(at).with_type(column.type), column)
                for table, column in ((table, convert(table.column(at))) for table in tables)
            ]
    return pa.concat_tables(tables, promote_options="default")


def _as_lists(column: Any) -> Any:
    return column.cast(pa.large_list(pa.large_string()))


def _as_text(column: Any) -> Any:
    import pyarrow.compute as pc  # Slow to import, and seldom needed.

    kind = column.type
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        ticks = column.cast(pa.int32() if pa.types.is_time32(kind) else pa.int64())
        column = pc.divide(ticks.cast(pa.float64(), safe=False), _PER_SECOND[kind.unit])
    elif pa.types.is_nested(kind):
        column = pa.chunked_array(map(_list_text, _as_lists(column).chunks), pa.large_string())
    return column.cast(pa.large_string())


def _list_text(lists: pa.LargeListArray) -> pa.Array:
    """Writes lists with every item in quotes, which a feature reads whatever its separator."""
    import pyarrow.compute as pc

    def joined(*parts: Any) -> Any:
        texts = [pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in parts]
        return pc.binary_join_element_wise(*texts, pa.scalar("", pa.large_string()))

    items = pc.replace_substring_regex(lists.values.fill_null(""), r'["\\]', r"\\\0")
    quoted = pa.LargeListArray.from_arrays(lists.offsets, joined('"', items, '"'))
    text = joined("[", pc.binary_join(quoted, pa.scalar(",", pa.large_string())), "]")
    return pc.if_else(lists.is_valid(), text, None)
