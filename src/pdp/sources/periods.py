"""Reads pandas periods, which Arrow holds as counts of a frequency, as the times they start at."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pdp.errors import DataError

_NAME = "pandas.period"
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_IN_MONTHS = {"Y": 12, "YE": 12, "A": 12, "Q": 3, "QE": 3, "M": 1, "ME": 1}
# NumPy's unit for each of pandas' frequencies, under their old and new names.
_UNITS = {"D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_FINE_UNITS = {"ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}


def _frequency(field: pa.Field) -> bytes | None:
    """The type's JSON. Arrow leaves it in the field's metadata until pandas registers the type."""
    if getattr(field.type, "extension_name", None) == _NAME:
        return bytes(field.type.__arrow_ext_serialize__())
    metadata = field.metadata or {}
    named = metadata.get(b"ARROW:extension:name") == _NAME.encode()
    return metadata.get(b"ARROW:extension:metadata", b"") if named else None


def periods_in(schema: pa.Schema) -> dict[str, bytes]:
    """The columns that hold periods, each with the JSON of its type."""
    return {field.name: found for field in schema if (found := _frequency(field)) is not None}


def with_period_starts(table: Any, periods: Mapping[str, bytes]) -> Any:
    """The table or record batch, with timestamps in those of these columns that it has."""
    for name, described in periods.items():
        for at in table.schema.get_all_field_indices(name):
            try:
                starts = _starts(table.column(at), json.loads(described)["freq"])
            except (ValueError, LookupError, TypeError, pa.ArrowException) as error:
                raise DataError(
                    f"Column {name!r} holds pandas periods that cannot be read, "
                    f"{described!r:.60}. Convert them with .dt.to_timestamp()."
                ) from error
            table = table.set_column(at, name, starts)
    return table


def _starts(column: Any, frequency: str) -> pa.Array:
    counts = column.cast(pa.int64())
    n = np.asarray(counts.fill_null(0))
    # A multiple, as in "2M", changes a period's length and not its count.
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    if unit in _IN_MONTHS:
        starts = (n * _IN_MONTHS[unit] + _MONTHS.index(end or "DEC") - 11).astype("M8[M]")
    elif unit == "W":
        starts = (n * 7 + _WEEKDAYS.index(end or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        starts = ((n + 3) // 5 * 7 + (n + 3) % 5 - 3).astype("M8[D]")
    else:
        starts = n.astype(f"M8[{(_UNITS | _FINE_UNITS)[unit]}]")
    starts = starts if unit in _FINE_UNITS else starts.astype("M8[s]")
    return pa.array(starts, mask=np.asarray(counts.is_null()))
