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
    """Spells the markers that are numbers with any trailing zeros, as in -999 and -999.0."""
    spellings = []
    for number in filter(None, map(_NUMBER.fullmatch, markers or ())):
        whole, fraction = number.groups("")
        spellings += [f"{whole}.{fraction}{'0' * zeros}" for zeros in range(_MOST_ZEROS + 1)]
        if not fraction:
            spellings.append(whole)
    return spellings


def with_nulls(column: Any, markers: Sequence[str] | None, *, untyped: bool = False) -> Any:
    """Makes the cells of a column of text or numbers missing where they are among ``markers``.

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
    if pa.types.is_dictionary(column.type):
        # Decoding the dictionary could take gigabytes, so its entries are compared instead.
        chunks = [_blanked_entries(chunk, values) for chunk in column.chunks]
        return pa.chunked_array(chunks, column.type)
    column = column.cast(kind)
    return pc.if_else(pc.is_in(column, values), pa.scalar(None, kind), column)


def _blanked_entries(array: pa.DictionaryArray, values: pa.Array) -> pa.DictionaryArray:
    listed = pc.is_in(array.dictionary.cast(values.type), values).take(array.indices)
    indices = pc.if_else(listed, None, array.indices)
    return pa.DictionaryArray.from_arrays(indices, array.dictionary, ordered=array.type.ordered)


def _as_number(marker: str, kind: pa.DataType) -> object:
    try:
        return pa.scalar(marker).cast(kind).as_py()
    except pa.ArrowException:
        return None
