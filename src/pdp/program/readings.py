"""What the cells of a column mean. A fit settles it, and csrc/program/reading.h applies it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pdp.sources.dataset import joined_nulls
from pdp.sources.marks import NumberMarks

# 1.000 is left out, since it may stand for a thousand.
_NUMBER = re.compile(r"(?!-?[1-9][0-9]{0,2}\.[0-9]{3}$)-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class KeyForm(NamedTuple):
    """How the fitted data spells a column of keys. Other spellings are brought to this one.

    Attributes:
        kind: ``"text"``, ``"bytes"``, ``"truth"``, ``"number"``, ``"time"`` or ``"uuid"``.
        yes: The word for true.
        no: The word for false.
        mark: The decimal mark.
        width: The fewest digits before that mark, made up with zeros as in ``02134``.
        decimals: The fewest digits after it, also of a time's seconds.
        exponent: Whether a number below 0.0001 has an exponent, as Python prints it.
        separator: What stands between the date and the time. It is empty for a date alone.
        zone: What follows the time, such as ``Z`` or ``+01:00``.
        upper: Whether a UUID is in capitals.
    """

    kind: str = "text"
    yes: str = ""
    no: str = ""
    mark: str = "."
    width: int = 1
    decimals: int = 0
    exponent: bool = False
    separator: str = ""
    zone: str = ""
    upper: bool = False


class Reading(NamedTuple):
    """How the cells of one column are read.

    Attributes:
        nulls: The cells that mean "missing", besides the usual ones.
        decimal: The decimal mark of a cell that does not show its own.
        thousands: The mark between groups of digits, if that is known.
        unit: The currency or the percent sign. Another one is an error.
        fractions: Whether all numbers were between -1 and 1, which makes a percentage ambiguous.
        truths: Whether words such as ``yes`` and ``f`` are 1 and 0.
        markers: Whether a key such as ``NA`` is missing.
        key: The form of keys.
        exact: Whether text stays as it came, even if it is empty, as in format 1.
        provisional: Whether any spelling of a number passes, because a survey is under way.
        only_text: Whether cells of any other type count as missing, for such a survey.
        lenient: Whether text that is no number counts as missing, for such a survey.
    """

    nulls: tuple[str, ...] = ()
    decimal: str = "."
    thousands: str = ""
    unit: str = ""
    fractions: bool = False
    truths: bool = False
    markers: bool = False
    key: KeyForm = KeyForm()
    exact: bool = False
    provisional: bool = False
    only_text: bool = False
    lenient: bool = False

    @property
    def marks(self) -> NumberMarks:
        return NumberMarks(self.decimal, self.thousands)

    @property
    def null_numbers(self) -> list[str]:
        """The markers that are numbers, which match by their value."""
        return list(filter(_NUMBER.fullmatch, self.nulls))

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults, as JSON values."""
        plain = _changed(self)
        if self.nulls:
            plain["nulls"] = list(self.nulls)
        return plain | ({"key": _changed(self.key)} if "key" in plain else {})

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Reading":
        """Raises ``TypeError`` for anything that ``to_dict`` could not have returned."""
        key, nulls = KeyForm(**plain.get("key", {})), tuple(plain.get("nulls", ()))
        new = cls(**{**plain, "key": key, "nulls": nulls})
        pairs = zip((*new, *key, *nulls), (*cls(), *KeyForm(), *[""] * len(nulls)), strict=True)
        if any(type(value) is not type(default) for value, default in pairs):
            raise TypeError("a column's reading has a value of the wrong type")
        return new

    def options(self) -> dict[str, Any]:
        """Returns the options of the step ``read``."""
        plain = self.to_dict()
        nulls = {"nulls": joined_nulls(self.nulls)} if self.nulls else {}
        key = {f"key_{name}": value for name, value in plain.pop("key", {}).items()}
        return {"settled": True} | plain | nulls | key


EXACT = Reading(exact=True)


def _changed(fields: Reading | KeyForm) -> dict[str, Any]:
    defaults = fields._field_defaults
    return {name: value for name, value in fields._asdict().items() if value != defaults[name]}


class Readings(NamedTuple):
    """The readings of all columns of a fit.

    Attributes:
        default: That of any column about which the fit found out nothing.
        columns: The others, by ``Column.role``.
    """

    default: Reading = Reading()
    columns: Mapping[str, Reading] = {}

    def state(self) -> dict[str, Any]:
        own = {role: one.to_dict() for role, one in self.columns.items() if one != self.default}
        return {"default": self.default.to_dict(), "columns": dict(sorted(own.items()))}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Readings":
        own = {role: Reading.from_dict(plain) for role, plain in state["columns"].items()}
        return cls(Reading.from_dict(state["default"]), own)
