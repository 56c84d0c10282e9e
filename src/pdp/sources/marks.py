"""Decimal and thousands marks, and the column names by which a caller asks for cells."""

import enum
from typing import NamedTuple, Self


class NumberStyle(enum.IntEnum):
    """How a cell uses marks. csrc/kernels/cells/written_number.h has examples."""

    EMPTY = 0
    WORD = enum.auto()
    ODD = enum.auto()
    PLAIN = enum.auto()
    POINT = enum.auto()
    POINT_GROUPED = enum.auto()
    COMMA = enum.auto()
    DOT_GROUPS = enum.auto()
    ONE_DOT = enum.auto()
    ONE_COMMA = enum.auto()
    SPACED = enum.auto()
    NEUTRAL = enum.auto()


OTHER_MARK = {".": ",", ",": "."}


class NumberMarks(NamedTuple):
    """What ``1.234`` and ``1,234`` mean. A mark that is neither of these two is ambiguous."""

    decimal: str = "."
    thousands: str = ""


class Numeric(str):
    """A column name that asks for cells which will be read as numbers, with some marks.

    A text file delivers them as written. Only where it shows or is told other marks does it add a
    zero to the cells that would be misread, so that ``1.234`` arrives as ``1.234,0``.
    """

    marks = NumberMarks()

    @classmethod
    def of(cls, name: str, marks: NumberMarks) -> Self:
        new = cls(name)
        new.marks = marks
        return new


def renamed(asked: str, name: str) -> str:
    """Returns a name that asks for cells in the way that ``asked`` does."""
    return Numeric.of(name, asked.marks) if isinstance(asked, Numeric) else type(asked)(name)


def request(name: str) -> tuple[object, ...]:
    """Returns a key that is equal for names which ask for the same cells."""
    return type(name), name, getattr(name, "marks", None)
