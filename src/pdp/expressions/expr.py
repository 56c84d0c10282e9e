"""Expressions as users write them. The names and the rules for missing values are Polars'."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from pdp.errors import OptionError, suggest
from pdp.expressions import arguments
from pdp.expressions.arguments import Operand, column_term, value_term
from pdp.expressions.namespaces import Lists, Strings, Times
from pdp.expressions.terms import Term, make, plain
from pdp.expressions.types import AGGREGATES

_DTYPES = {"float": r"(?i)float(64)?", "int": r"(?i)int(64)?", "bool": "(?i)bool(ean)?"}
_DTYPES["str"] = "(?i)str(ing)?|utf8"


def _operator(op: str) -> Callable[["Expr", Any], "Expr"]:
    return lambda self, other: Expr(make(op, self._term, value_term(other)))


def _reflected(op: str) -> Callable[["Expr", Any], "Expr"]:
    return lambda self, other: Expr(make(op, value_term(other), self._term))


def _method(op: str, doc: str) -> Callable[["Expr"], "Expr"]:
    def method(self: "Expr") -> "Expr":
        return Expr(make(op, self._term))

    method.__name__, method.__qualname__, method.__doc__ = op, f"Expr.{op}", doc
    return method


class Expr(Operand):
    """A column that is computed from others. Pass it wherever a feature takes a column's name.

    ``pdp.col``, ``pdp.lit``, ``pdp.when``, ``pdp.feature`` and ``pdp.distance`` make one. The
    operators ``+ - * / // % **``, the comparisons, and ``& | ^ ~`` combine them.

    A result is missing where an operand is, and where it would be NaN or infinite.
    """

    __slots__ = ()
    # NumPy's scalars then leave the operators to this class.
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __pow__, __rpow__ = _operator("**"), _reflected("**")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __neg__, __invert__ = _method("neg", "The negative."), _method("~", "The opposite.")

    def __eq__(self, other: object) -> "Expr":  # type: ignore[override]
        return self._compared("==", other)

    def __ne__(self, other: object) -> "Expr":  # type: ignore[override]
        return self._compared("!=", other)

    def _compared(self, op: str, other: object) -> "Expr":
        if other is None:
            raise OptionError(
                f"{self!r} {op} None is missing for every row. Use .is_null() or .is_not_null()."
            )
        return Expr(make(op, self._term, value_term(other)))

    def __bool__(self) -> NoReturn:
        raise OptionError(
            f"{self!r} has a value for each row, and so is neither true nor false. Use &, | and ~ "
            "in place of and, or and not, and put each comparison in parentheses."
        )

    def __repr__(self) -> str:
        return repr(self._term)

    def __getattr__(self, name: str) -> NoReturn:
        known = [own for own in dir(type(self)) if not own.startswith("_")]
        raise AttributeError(f"An expression has no {name!r}. {suggest(name, known)}")

    abs = __abs__ = _method("abs", "The absolute value.")
    sign = _method("sign", "-1, 0 or 1.")
    floor = _method("floor", "Rounds down.")
    ceil = _method("ceil", "Rounds up.")
    sqrt = _method("sqrt", "The square root.")
    cbrt = _method("cbrt", "The cube root.")
    exp = _method("exp", "e to the power of the number.")
    log10 = _method("log10", "The logarithm to the base 10.")
    log1p = _method("log1p", "The natural logarithm of 1 plus the number.")
    sin = _method("sin", "The sine of an angle in radians.")
    cos = _method("cos", "The cosine of an angle in radians.")
    tan = _method("tan", "The tangent of an angle in radians.")
    arcsin = _method("arcsin", "The inverse sine, in radians.")
    arccos = _method("arccos", "The inverse cosine, in radians.")
    arctan = _method("arctan", "The inverse tangent, in radians.")
    sinh = _method("sinh", "The hyperbolic sine.")
    cosh = _method("cosh", "The hyperbolic cosine.")
    tanh = _method("tanh", "The hyperbolic tangent.")
    radians = _method("radians", "An angle in degrees, as radians.")
    degrees = _method("degrees", "An angle in radians, as degrees.")
    is_null = _method("is_null", "Whether the value is missing. NaN and infinity are.")

    def pow(self, exponent: Any) -> "Expr":
        """The same as ``**``."""
        return self ** Expr(column_term(exponent))

    def not_(self) -> "Expr":
        """The same as ``~``."""
        return ~self

    def log(self, base: float | None = None) -> "Expr":
        """The logarithm, by default the natural one."""
        if base is None:
            return Expr(make("log", self._term))
        given = base if isinstance(base, Operand) else plain(base)
        if type(given) not in (int, float) or given <= 0 or given == 1:
            arguments.refuse("log", "base", "a positive number other than 1", base)
        return Expr(make("log", self._term, base=given))

    def round(self, decimals: int = 0) -> "Expr":
        """Rounds to so many decimal places. A half goes to the even neighbour."""
        decimals = arguments.integer("round", "decimals", decimals, 0, 22)
        return Expr(make("round", self._term, decimals=decimals))

    def clip(self, lower_bound: Any = None, upper_bound: Any = None) -> "Expr":
        """Moves a value outside the bounds to the nearer one. A missing bound sets no limit."""
        return Expr(make("clip", self._term, *map(column_term, (lower_bound, upper_bound))))

    def is_not_null(self) -> "Expr":
        """Whether the value is present."""
        return ~self.is_null()

    def fill_null(self, value: Any) -> "Expr":
        """Replaces missing values with a constant, or with another expression."""
        return Expr(make("fill_null", self._term, value_term(value)))

    def is_in(self, other: Iterable[Any]) -> "Expr":
        """Whether the value is one of some constants."""
        if isinstance(other, str | bytes | Operand) or not isinstance(other, Iterable):
            wanted = "a list of values (for a column of lists, use .list.contains)"
            arguments.refuse("is_in", "other", wanted, other)
        values = [value for value in dict.fromkeys(map(plain, other)) if value is not None]
        # A set has another order in every process.
        values = sorted(values, key=repr) if isinstance(other, set | frozenset) else values
        return Expr(make("is_in", self._term, other=tuple(values)))

    def is_between(self, lower_bound: Any, upper_bound: Any, closed: str = "both") -> "Expr":
        """Whether the value lies within bounds. ``closed`` says which of them count as within."""
        arguments.choice("is_between", "closed", closed, ("both", "left", "right", "none"))
        low, high = (Expr(column_term(bound)) for bound in (lower_bound, upper_bound))
        above = self >= low if closed in ("both", "left") else self > low
        return above & (self <= high if closed in ("both", "right") else self < high)

    def cast(self, dtype: Any, *, strict: bool = True) -> "Expr":
        """Converts to ``float``, ``int``, ``bool`` or ``str``.

        Text that is no number is an error, or without ``strict`` is missing.
        """
        given = str(getattr(dtype, "__name__", dtype))
        known = (name for name, pattern in _DTYPES.items() if re.fullmatch(pattern, given))
        if (name := next(known, None)) is None:
            arguments.refuse("cast", "dtype", "float, int, bool or str", dtype)
        lenient = {} if arguments.flag("cast", "strict", strict) else {"strict": False}
        return Expr(make("cast", self._term, dtype=name, **lenient))

    mean = _method("mean", "The mean over the fitted rows.")
    std = _method("std", "The sample standard deviation over the fitted rows.")
    min = _method("min", "The least value of the fitted rows.")
    max = _method("max", "The greatest value of the fitted rows.")
    count = _method("count", "The number of fitted rows in which the value is present.")
    n_unique = _method("n_unique", "The number of distinct fitted values. Missing counts as one.")

    def over(self, *keys: Any) -> "Expr":
        """Takes each aggregate over the fitted rows that have this row's keys.

        A key is a column's name or an expression. For a key that the fit did not see, a count is 0
        and any other aggregate is missing.
        """
        listed = [own for key in keys for own in (key if isinstance(key, list | tuple) else [key])]
        if not listed:
            arguments.refuse("over", "keys", "one or more columns", list(keys))
        if not any(term.op in AGGREGATES for term in self._term.walk()):
            raise OptionError(f"over needs an aggregate before it, such as .mean(); got {self!r}.")
        return Expr(_grouped(self._term, list(map(column_term, listed))))

    # These hide the built-in names within the class, and so come last.

    @property
    def dt(self) -> Times["Expr"]:
        """The methods of times and durations."""
        return Times(self._term, Expr)

    @property
    def list(self) -> Lists["Expr"]:
        """The methods of lists."""
        return Lists(self._term, Expr)

    @property
    def str(self) -> Strings["Expr"]:
        """The methods of text."""
        return Strings(self._term, Expr)


def _grouped(term: Term, keys: list[Term]) -> Term:
    """Adds the keys to every aggregate within a term."""
    if term.op == "over":
        term, *own = term.operands
        grouped = _grouped(term, keys).operands[0]
        return make("over", grouped, *dict.fromkeys([*own, *keys]))
    grouped = make(term.op, *(_grouped(operand, keys) for operand in term.operands), **term.options)
    return make("over", grouped, *dict.fromkeys(keys)) if term.op in AGGREGATES else grouped


class When:
    """A condition that waits for its value."""

    def __init__(self, earlier: tuple[Term, ...], conditions: tuple[Any, ...]) -> None:
        if not conditions:
            raise OptionError("when needs a condition, as in when(pdp.col('price') > 10).")
        condition, *others = map(column_term, conditions)
        for other in others:
            condition = make("&", condition, other)
        self._terms = (*earlier, condition)

    def then(self, value: Any) -> "Then":
        """The value where the condition is true. Text names a column; ``pdp.lit`` makes text."""
        return Then(make("when", *self._terms, column_term(value), value_term(None)))


class Then(Expr):
    """A choice that is missing where no condition is true."""

    __slots__ = ()

    def when(self, *conditions: Any) -> When:
        """Adds a case for the rows that no earlier one took."""
        return When(self._term.operands[:-1], conditions)

    def otherwise(self, value: Any) -> Expr:
        """The value where no condition is true."""
        return Expr(make("when", *self._term.operands[:-1], column_term(value)))


def col(name: str) -> Expr:
    """A column of the data, or of a joined table."""
    return Expr(make("col", name=arguments.name("col", name)))


def lit(value: Any) -> Expr:
    """A constant: a number, text, a truth value, a date, a datetime, a timedelta or None."""
    return Expr(make("lit", value=plain(value)))


def when(*conditions: Any) -> When:
    """Starts a choice, as in ``when(c).then(a).otherwise(b)``.

    All the conditions must be true. One that is missing counts as false.
    """
    return When((), conditions)


def feature(name: str) -> Expr:
    """The output of another feature, or one column of it such as ``"time.hour.sin"``."""
    return Expr(make("feature", name=arguments.name("feature", name)))


def distance(latitude1: Any, longitude1: Any, latitude2: Any, longitude2: Any) -> Expr:
    """The great-circle distance in kilometres between two points, which are given in degrees."""
    return Expr(make("distance", *map(column_term, (latitude1, longitude1, latitude2, longitude2))))
