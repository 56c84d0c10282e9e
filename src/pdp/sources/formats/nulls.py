"""Blanks the cells that ``null_values`` lists."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# 1.000 is left out, since it may stand for a thousand.
_NUMBER = re.compile(r"(?!-?[1-9][0-9]{0,2}\.[0-9]{3}$)(-?(?:0|[1-9][0-9]*))(?:\.([0-9]*?)0*)?")
_MOST_ZEROS = 18


def number_spellings(markers: Sequence[str] | None) -> list[str]:
    """The markers that are numbers, with any trailing zeros: files write -999 as -999.0 too."""
    spellings = []
    for number in filter(None, map(_NUMBER.fullmatch, markers or ())):
        whole, fraction = number.groups("")
        spellings += [f"{whole}.{fraction}{'0' * zeros}" for zeros in range(_MOST_ZEROS + 1)]
        if not fraction:
            spellings.append(whole)
    return spellings


def with_nulls(column: Any, markers: Sequence[str] | None, *, untyped: bool = False) -> Any:
    """A column of text or numbers with the cells among ``markers`` missing.

    Text must be spelled as its marker is, unless it is ``untyped`` and so may be numbers.
    """
    if not markers:
        return column
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    if untyped or not is_text:
        markers = [*markers, *number_spellings(markers)]
    if is_text:
        kind = pa.large_string() if kind == pa.string_view() else kind
        values = pa.array(markers, kind)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        kind = pa.float32() if kind == pa.float16() else kind
        values = pa.array([_as_number(marker, kind) for marker in markers], kind)
    else:
        return column
    column = column.cast(kind)
    return pc.if_else(pc.is_in(column, values), pa.scalar(None, kind), column)


def _as_number(marker: str, kind: pa.DataType) -> object:
    try:
        return pa.scalar(marker).cast(kind).as_py()
    except pa.ArrowException:
        return None
