"""Checks of the plain arguments of an expression's methods."""

from collections.abc import Collection
from typing import Any, NoReturn

from pdp.errors import OptionError
from pdp.expressions.terms import Term, make, plain


class Operand:
    """What stands for a term: the base of ``Expr``, for the modules that it imports."""

    __slots__ = ("_term",)

    def __init__(self, term: Term) -> None:
        self._term = term


def refuse(method: str, argument: str, wanted: str, value: object) -> NoReturn:
    raise OptionError(f"{method}: {argument} must be {wanted}, got {value!r:.80}.")


def value_term(value: Any) -> Term:
    """The term of an expression, or a literal."""
    return value._term if isinstance(value, Operand) else make("lit", value=plain(value))


def column_term(value: Any) -> Term:
    """The same, except that text names a column, as it does in Polars."""
    return make("col", name=name("col", value)) if isinstance(value, str) else value_term(value)


def text(method: str, argument: str, value: object, *, empty: bool = False) -> str:
    if not isinstance(value, str) or not (value or empty):
        refuse(method, argument, "text" + " that is not empty" * (not empty), value)
    return plain(value)


def name(method: str, value: object) -> str:
    if "\0" in (given := text(method, "name", value)):
        refuse(method, "name", "text without a zero byte", value)
    return given


def integer(
    method: str, argument: str, value: Any, least: int = -(2**31), most: int = 2**31
) -> int:
    given = value if isinstance(value, Operand) else plain(value)
    if type(given) is not int or not least <= given <= most:
        refuse(method, argument, f"an integer from {least:,} to {most:,}", value)
    return given


def flag(method: str, argument: str, value: object) -> bool:
    if not isinstance(value, bool):
        refuse(method, argument, "True or False", value)
    return value


def choice(method: str, argument: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        refuse(method, argument, f"one of {', '.join(map(repr, choices))}", value)
    return plain(value)
