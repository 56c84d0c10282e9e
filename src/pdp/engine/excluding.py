"""Checks the option ``exclude``."""

from collections.abc import Iterable
from typing import Any

from pdp.errors import OptionError


def to_excluded(exclude: object, infers: bool) -> list[str]:
    """The names of the columns that inference leaves out."""
    names: list[Any] = [] if exclude is None else [exclude]
    if isinstance(exclude, Iterable) and not isinstance(exclude, str):
        names = list(exclude)
    if not all(isinstance(name, str) for name in names):
        raise OptionError(
            f"exclude must be a column's name or a list of them, got {exclude!r:.80}."
        )
    if names and not infers:
        raise OptionError(
            "exclude has no effect, because only the declared features are used. Remove it, or "
            "set infer_rest=True."
        )
    return names
