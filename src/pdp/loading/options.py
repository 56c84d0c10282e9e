"""Checks of the options of a loader and of a service."""

import hashlib
import math
import numbers
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow.compute as pc

from pdp.errors import OptionError


def whole(owner: str, name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Returns the value if it is a whole number in this range, and raises otherwise."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise OptionError(f"{owner}: {name} must be a whole number, got {value!r}.")
    if not least <= int(value) <= most:
        bound = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise OptionError(f"{owner}: {name} must be {bound}, got {value}.")
    return int(value)


def whole_or_none(owner: str, name: str, value: Any, least: int) -> int | None:
    return None if value is None else whole(owner, name, value, least)


def check_flags(owner: str, **flags: Any) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise OptionError(f"{owner}: {name} must be True or False, got {value!r}.")


def is_amount(value: Any) -> bool:
    """Whether it is a finite number that is not negative."""
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf


def checked_weights(source: Any, weights: Sequence[float]) -> list[float]:
    listed = list(weights) if hasattr(weights, "__iter__") else []
    if not listed or not all(map(is_amount, listed)) or not any(listed):
        raise OptionError(
            f"Loader: weights must be a list of numbers that are not negative and not all 0, got "
            f"{weights!r}."
        )
    if not isinstance(source, list | tuple) or len(source) != len(listed):
        raise OptionError(
            f"Loader: with {len(listed)} weights, source must be a list of {len(listed)} sources."
        )
    return [float(weight) for weight in listed]


def signature(function: Any) -> str:
    """Summarises the code and constants of a function. Saved states rely on this format."""
    if isinstance(function, pc.Expression):
        return str(function)
    named = function if hasattr(function, "__name__") else type(function)
    return f"{named.__name__} {hashlib.sha256(_outline(function, 4).encode()).hexdigest()[:8]}"


def _outline(item: Any, depth: int) -> str:
    if item is None or isinstance(item, str | bytes | numbers.Number | pc.Expression):
        return str(item)
    if depth == 0:
        return ""
    parts: Any = ()
    if isinstance(item, tuple):
        parts = item
    elif isinstance(item, frozenset):
        parts = sorted(map(repr, item))
    elif isinstance(item, partial):
        parts = (item.func, item.args, *item.keywords.items())
    elif isinstance(item, types.CodeType):
        parts = (item.co_code.hex(), item.co_names, *item.co_consts)
    elif isinstance(item, types.FunctionType):
        # Mutable things that it closes over, such as a list of calls, are not settings.
        cells = (cell.cell_contents for cell in item.__closure__ or ())
        parts = (item.__code__, item.__defaults__, *cells)
    return f"({','.join(_outline(part, depth - 1) for part in parts)})"
