"""The types of expressions, and the types that each operation takes and gives."""

from collections.abc import Iterable, Sequence
from enum import Flag, auto
from functools import reduce
from operator import or_
from typing import NamedTuple


class Type(Flag):
    """The types that an expression can have. Its use, or else the fit, picks one of them."""

    BOOL = auto()
    NUMBER = auto()
    TEXT = auto()
    TIME = auto()
    DURATION = auto()
    NUMBER_LIST = auto()
    TEXT_LIST = auto()


BOOL, NUMBER, TEXT, TIME, DURATION, NUMBER_LIST, TEXT_LIST = Type
NOTHING = Type(0)
LISTS = NUMBER_LIST | TEXT_LIST
SCALARS = ~LISTS
# A true condition is also the number 1.
TRUTH = BOOL | NUMBER
COLUMN = ~DURATION

_WORDS = {
    BOOL: "a condition",
    NUMBER: "a number",
    TEXT: "text",
    TIME: "a time",
    DURATION: "a duration",
    NUMBER_LIST: "a list of numbers",
    TEXT_LIST: "a list of text",
}


def worded(types: Type) -> str:
    """What a message calls some types."""
    if types == COLUMN:
        return "a column"
    return " or ".join(_WORDS[own] for own in (BOOL if types == TRUTH else types))


def union(types: Iterable[Type]) -> Type:
    return reduce(or_, types, NOTHING)


class Signature(NamedTuple):
    takes: tuple[Type, ...]
    gives: Type


COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
MATHS = (
    *("sqrt", "cbrt", "exp", "log", "log10", "log1p", "sign", "floor", "ceil", "round"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"),
    *("radians", "degrees"),
)
# Polars' name of each part of a time, the step's name for it, and its first value.
TIME_PARTS = {
    "dt.year": ("year", None),
    "dt.quarter": ("quarter", 1),
    "dt.month": ("month", 1),
    "dt.week": ("week_of_year", 1),
    "dt.weekday": ("weekday", 1),
    "dt.day": ("day", 1),
    "dt.ordinal_day": ("day_of_year", 1),
    "dt.hour": ("hour", 0),
    "dt.minute": ("minute", 0),
    "dt.second": ("second", 0),
}
MICROSECONDS = {
    "dt.total_days": 86_400e6,
    "dt.total_hours": 3600e6,
    "dt.total_minutes": 60e6,
    "dt.total_seconds": 1e6,
    "dt.total_milliseconds": 1e3,
}
AGGREGATES = ("mean", "std", "min", "max", "count", "n_unique")

_ORDERED = (NUMBER, TEXT, TIME, DURATION)
_MEASURED = (NUMBER, TIME, DURATION)

# Each row is the operands' types and then the result's. The first that fits is preferred.
_ROWS: dict[Sequence[str], list[tuple[Type, ...]]] = {
    ("+",): [
        (NUMBER, NUMBER, NUMBER),
        (TEXT, TEXT, TEXT),
        (TIME, DURATION, TIME),
        (DURATION, TIME, TIME),
        (DURATION, DURATION, DURATION),
    ],
    ("-",): [
        (NUMBER, NUMBER, NUMBER),
        (TIME, TIME, DURATION),
        (TIME, DURATION, TIME),
        (DURATION, DURATION, DURATION),
    ],
    ("*",): [(NUMBER, NUMBER, NUMBER), (DURATION, NUMBER, DURATION), (NUMBER, DURATION, DURATION)],
    ("/",): [(NUMBER, NUMBER, NUMBER), (DURATION, DURATION, NUMBER), (DURATION, NUMBER, DURATION)],
    ("//", "%", "**"): [(NUMBER, NUMBER, NUMBER)],
    ("neg", "abs"): [(NUMBER, NUMBER), (DURATION, DURATION)],
    MATHS: [(NUMBER, NUMBER)],
    tuple(COMPARISONS): [(own, own, BOOL) for own in _ORDERED],
    ("&", "|", "^"): [(BOOL, BOOL, BOOL)],
    ("~",): [(BOOL, BOOL)],
    ("is_null",): [(own, BOOL) for own in _ORDERED],
    ("fill_null",): [(own, own, own) for own in SCALARS],
    ("clip",): [(own, own, own, own) for own in _MEASURED],
    ("distance",): [(NUMBER,) * 5],
    ("str.to_lowercase", "str.to_uppercase", "str.slice"): [(TEXT, TEXT)],
    ("str.strip_chars", "str.strip_chars_start", "str.strip_chars_end"): [(TEXT, TEXT)],
    ("str.len_chars", "str.len_bytes"): [(TEXT, NUMBER)],
    ("str.split",): [(TEXT, TEXT_LIST)],
    ("str.contains", "str.starts_with", "str.ends_with"): [(TEXT, TEXT, BOOL)],
    ("str.to_datetime",): [(TEXT, TIME)],
    tuple(TIME_PARTS): [(TIME, NUMBER)],
    ("dt.convert_time_zone",): [(TIME, TIME)],
    tuple(MICROSECONDS): [(DURATION, NUMBER)],
    ("list.len",): [(TEXT_LIST, NUMBER), (NUMBER_LIST, NUMBER)],
    ("list.get",): [(TEXT_LIST, TEXT), (NUMBER_LIST, NUMBER)],
    ("list.contains",): [(NUMBER_LIST, NUMBER, BOOL), (TEXT_LIST, TEXT, BOOL)],
    ("list.sum", "list.mean", "list.min", "list.max"): [(NUMBER_LIST, NUMBER)],
    ("mean", "min", "max"): [(own, own) for own in _MEASURED],
    ("std",): [(NUMBER, NUMBER), (DURATION, DURATION)],
    ("count",): [(own, NUMBER) for own in _ORDERED],
    ("n_unique",): [(SCALARS & ~DURATION, NUMBER)],
}
SIGNATURES = {
    name: [Signature(row[:-1], row[-1]) for row in rows]
    for names, rows in _ROWS.items()
    for name in names
}
CASTS = {
    "float": [Signature((own,), NUMBER) for own in (NUMBER, TEXT)],
    "int": [Signature((own,), NUMBER) for own in (NUMBER, TEXT)],
    "bool": [Signature((NUMBER,), BOOL)],
    "str": [Signature((SCALARS & ~DURATION,), TEXT)],
}


def fitting(signatures: Iterable[Signature], operands: Sequence[Type]) -> list[Signature]:
    """The signatures that operands of these types allow."""
    return [
        signature
        for signature in signatures
        if all(wanted & own for wanted, own in zip(signature.takes, operands, strict=True))
    ]


def results(signatures: Iterable[Signature]) -> Type:
    return union(TRUTH if own.gives == BOOL else own.gives for own in signatures)
