"""Expressions as text, which is how specs, spec files and saved files hold them.

The text is Python's syntax. It is parsed and never run: only the names below and the public
methods of expressions can be called.
"""

import ast
import inspect
import operator
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from functools import cached_property, reduce
from typing import Any

import pyarrow as pa

from pdp.errors import OptionError, suggest
from pdp.expressions import expr
from pdp.expressions.arguments import value_term
from pdp.expressions.expr import Expr, When
from pdp.expressions.fields import field_of
from pdp.expressions.terms import MOST_CHARACTERS, MOST_DEPTH, Term, shortened, too_large

# A spec gives the text of an expression as a dict with this one key.
KEY = "expression"

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    own.__name__: own for own in (expr.col, expr.lit, expr.when, expr.feature, expr.distance)
}
_FUNCTIONS |= {"date": date, "datetime": datetime, "timedelta": timedelta}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.And: operator.and_,
    ast.BitOr: operator.or_,
    ast.Or: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: Expr.is_in,
    ast.NotIn: lambda value, values: ~value.is_in(values),
}


class Formula(str):
    """The text of an expression, which goes wherever a column's name does."""

    @cached_property
    def term(self) -> Term:
        return parse(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (str(self),)

    def __repr__(self) -> str:
        return shortened(str(self))

    def field(self, types: pa.Schema) -> pa.Field:
        """The type of its values, given those of the data's columns."""
        return field_of(self.term, types.field).with_name(str(self))


def to_formula(value: Any) -> Any:
    """Converts an expression, or a dict that holds its text. Anything else stays as it is."""
    if isinstance(value, When):
        raise OptionError("when(...) needs a value. Add .then(...) to it.")
    if isinstance(value, Expr):
        term = value._term
    elif isinstance(value, Mapping) and list(value) == [KEY]:
        term = parse(value[KEY])
    else:
        return value
    formula = Formula(term.text)
    formula.term = term
    return formula


def to_plain(value: Any) -> Any:
    """The inverse of ``to_formula``, as JSON values. It also looks into lists."""
    if isinstance(value, tuple):
        return tuple(map(to_plain, value))
    return {KEY: str(value)} if isinstance(value, Formula) else value


def raw_names(column: str) -> list[str]:
    """The columns of the data behind a name or an expression."""
    return column.term.columns if isinstance(column, Formula) else [column]


def parse(text: object) -> Term:
    """Reads an expression, in which a bare name is a column."""
    if not isinstance(text, str):
        raise OptionError(f"{KEY} must be text such as 'sales / quantity', got {text!r:.80}.")
    if len(text) > MOST_CHARACTERS:
        raise too_large()
    try:
        # In parentheses it may be indented, and span lines.
        tree = ast.parse(f"[{text}\n]", mode="eval").body
    except (RecursionError, MemoryError):
        raise too_large() from None
    except (SyntaxError, ValueError) as error:
        if "too many nested" in str(error):
            raise too_large() from None
        raise OptionError(
            f"Cannot read the expression {shortened(text)!r}: its syntax is wrong. Check the "
            "parentheses and quotes, and write a name with spaces as col('unit price')."
        ) from None
    if not isinstance(tree, ast.List) or len(tree.elts) != 1:
        raise OptionError(f"Expected one expression, got {shortened(text)!r}.")
    return _expression(_value(tree.elts[0], 0))._term


def _expression(value: Any) -> Expr:
    return value if isinstance(to_formula(value), Formula) else Expr(value_term(value))


def _value(node: ast.AST, depth: int) -> Any:
    # A case of a choice is two calls.
    if depth > 2 * MOST_DEPTH + 2:
        raise too_large()
    depth += 1
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Name(name):
            return expr.col(name)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, depth) for item in items]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_expression(_value(operand, depth)))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return _OPERATORS[type(op)](_expression(_value(left, depth)), _value(right, depth))
        case ast.BoolOp(op, operands):
            return reduce(_OPERATORS[type(op)], (_expression(_value(o, depth)) for o in operands))
        case ast.Compare(_, [_, _, *_]):
            raise OptionError(
                "An expression cannot chain comparisons. Join them with 'and', or put each in "
                "parentheses, as in (a > 1) & (b < 2)."
            )
        case ast.Call(function, given, keywords) if all(own.arg for own in keywords):
            called = _function(function, depth)
            if called.__name__ == "cast" and given and isinstance(given[0], ast.Name):
                given = [ast.Constant(given[0].id), *given[1:]]
            values = [_value(own, depth) for own in given]
            return _call(called, values, {str(k.arg): _value(k.value, depth) for k in keywords})
        case ast.Attribute(_, name):
            raise OptionError(
                f"In an expression, .{name} must be called, as in .{name}(). Write a column's "
                "name that has a dot as col('a.b')."
            )
    raise OptionError(
        f"An expression cannot hold Python's {type(getattr(node, 'op', node)).__name__} syntax. It "
        "takes columns, constants, operators and the methods of pdp.col(...)."
    )


def _function(node: ast.AST, depth: int) -> Callable[..., Any]:
    match node:
        case ast.Name(name) | ast.Attribute(ast.Name("pdp"), name):
            if name in _FUNCTIONS:
                return _FUNCTIONS[name]
            method = f"Write it as a method, as in price.{name}()."
            hint = method if name in _public(Expr) else suggest(name, _FUNCTIONS)
            raise OptionError(f"An expression has no function {name!r}. {hint}")
        case ast.Attribute(ast.Attribute(inner, "str" | "dt" | "list" as space), name):
            owner = getattr(_expression(_value(inner, depth)), space)
        case ast.Attribute(inner, name):
            owner = _value(inner, depth)
            owner = owner if isinstance(owner, When) else _expression(owner)
        case _:
            raise OptionError("An expression can call only functions and methods, by their names.")
    if name not in (known := _public(type(owner))):
        raise OptionError(f"An expression has no method {name!r}. {suggest(name, known)}")
    return getattr(owner, name)


def _public(kind: type) -> list[str]:
    methods = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, _ in methods if not name.startswith("_")]


def _call(function: Callable[..., Any], values: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return function(*values, **keywords)
    except OptionError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise OptionError(f"The arguments of {function.__name__} are wrong: {error}.") from None
