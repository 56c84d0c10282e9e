"""Lengths along a series: a number of rows, or a duration such as "24h"."""

import re
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

_SECOND = 10**9
_UNITS = {
    "d": 86400 * _SECOND,
    "h": 3600 * _SECOND,
    "min": 60 * _SECOND,
    "s": _SECOND,
    "ms": 10**6,
    "us": 1000,
    "ns": 1,
}
_SPELLINGS = _UNITS | {"w": 7 * _UNITS["d"], "m": _UNITS["min"]}
_SPELLINGS |= {name.upper(): _SPELLINGS[name] for name in "wdh"}
_PIECE = rf"(\d{{1,19}}) ?({'|'.join(sorted(_SPELLINGS, key=len, reverse=True))}) ?"
MOST_ROWS, _LONGEST = 2**20, 2**61


class Length(NamedTuple):
    """A count of rows, or of nanoseconds if it is ``timed``."""

    size: int
    timed: bool


def to_length(value: object) -> Length | None:
    """None unless it is a positive count of rows, or a duration of up to 73 years."""
    if type(value) is int:
        return Length(value, False) if 0 < value <= MOST_ROWS else None
    if not isinstance(value, str) or not re.fullmatch(f"(?:{_PIECE})+", value):
        return None
    size = sum(int(count) * _SPELLINGS[unit] for count, unit in re.findall(_PIECE, value))
    return Length(size, True) if 0 < size <= _LONGEST else None


def length(value: object) -> Length:
    """Of an option that has been checked."""
    found = to_length(value)
    assert found is not None
    return found


def duration_text(nanoseconds: int) -> str:
    """In the largest unit that divides it."""
    return next(
        f"{nanoseconds // size}{unit}" for unit, size in _UNITS.items() if nanoseconds % size == 0
    )


def without_timedeltas(value: Any) -> Any:
    """An option with each duration of Python, pandas or NumPy as text, which can be saved."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(map(without_timedeltas, value))
    if isinstance(value, timedelta):
        microseconds = value // timedelta(microseconds=1)
        return duration_text(microseconds * 1000 + getattr(value, "nanoseconds", 0))
    if isinstance(value, np.timedelta64 | np.ndarray) and value.dtype.kind == "m":
        # Months, years and NaT become text that is refused. As plain values they would count rows.
        unit, step = np.datetime_data(value.dtype)
        text = f"{int(value.astype(np.int64)) * step}{unit}"
        return duration_text(found.size) if (found := to_length(text)) else text
    return value
