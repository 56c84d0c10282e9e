"""The options of a join."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import PurePath
from typing import Any, Self

from pdp.errors import OptionError, refuse_unknown


def _names(option: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(type(n) is str and n for n in names) or len(set(names)) < len(names):
        raise OptionError(
            f"Join: {option} must be a column's name or a list of different ones, got "
            f"{given!r:.80}."
        )
    return names


@dataclass(frozen=True, eq=False, repr=False)
class Join:
    """A side table, which the fitted preprocessor holds and looks each row up in.

    Features read its columns as they read the data's own. They are missing in a row without a
    match. If the key is a list, each column is a list with a value for every item.

    Attributes:
        table: Anything that ``fit`` takes, with at most one row for each key.
        on: The key: one or several columns of the data, or of an earlier join.
        right_on: The key's columns in the table, if their names differ.
        columns: The table's columns to offer. By default, all but the key.
        prefix: Goes before the name of each column.
        name: What ``refresh`` and reports call it. By default the file's name without its suffix,
            or else the key's.
        separator: If the key is a list in text, what delimits its items, as in ``"17|42"``.
    """

    table: Any
    on: str | Sequence[str]
    _: KW_ONLY
    right_on: str | Sequence[str] | None = None
    columns: str | Sequence[str] | None = None
    prefix: str = ""
    name: str = ""
    separator: str | None = None

    def __new__(cls, *positional: object, **options: object) -> Self:
        refuse_unknown("Join", options, [field.name for field in fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        on = _names("on", self.on)
        right_on = on if self.right_on is None else _names("right_on", self.right_on)
        if len(right_on) != len(on):
            raise OptionError(f"Join: right_on needs one name for each of {list(on)}.")
        for option in ("prefix", "name", "separator"):
            value = getattr(self, option)
            if not isinstance(value, str) and (value is not None or option == "prefix"):
                raise OptionError(f"Join: {option} must be text, got {value!r:.80}.")
        if self.separator is not None and (on[1:] or not self.separator):
            raise OptionError("Join: separator needs a key of one column, and cannot be empty.")
        stem = PurePath(self.table).stem if isinstance(self.table, str | os.PathLike) else ""
        stem = stem.partition(".")[0]
        settled = {
            "on": on,
            "right_on": right_on,
            "columns": None if self.columns is None else _names("columns", self.columns),
            "name": self.name or (stem if re.fullmatch(r"[\w -]+", stem) else "_".join(on)),
        }
        for option, value in settled.items():
            object.__setattr__(self, option, value)

    def _options(self) -> dict[str, Any]:
        """All but the table, as JSON values."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def _with_table(self, table: Any) -> "Join":
        return replace(self, table=table)

    def __repr__(self) -> str:
        options = self._options() | {"right_on": self.right_on != self.on and self.right_on}
        return f"Join({', '.join(f'{name}={value!r}' for name, value in options.items() if value)})"


def to_joins(given: Any) -> dict[str, Join]:
    """Returns the joins by name. Each is a ``Join``, or a dict of its options."""
    joins: dict[str, Join] = {}
    for own in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        join = Join(**own) if isinstance(own, dict) and {"table", "on"} <= set(own) else own
        if not isinstance(join, Join):
            raise OptionError(
                "joins must be a list such as [pdp.Join('products.csv', on='product_id')], got "
                f"{own!r:.80}."
            )
        if joins.setdefault(join.name, join) is not join:
            raise OptionError(f"Two joins are called {join.name!r}. Give each its own name=.")
    return joins
