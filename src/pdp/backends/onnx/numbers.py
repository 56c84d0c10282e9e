"""Steps on numbers, in float64 as in csrc/program/steps/numbers.cpp."""

import math
import operator
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from pdp.backends.onnx.graph import DOUBLE, FLOAT, INT64, Graph, Value
from pdp.backends.onnx.translation import Operand, Translation, step, step_of_nodes, step_per_value
from pdp.program.nodes import Node
from pdp.schema import MISSING_ID

_LEAST_SHARE = 1e-7
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def finite(x: Value) -> Value:
    return abs(x) < math.inf


def to_float(g: Graph, x: Value) -> Value:
    """Returns numbers as a model gets them: in float32, 0 for NaN, and never infinite."""
    return g("IsNaN", x).choose(0.0, clip(g, x, -_LARGEST_FLOAT, _LARGEST_FLOAT)).cast(FLOAT)


def count_below(g: Graph, rising: Any, x: Value, op: str = "LessOrEqual") -> Value:
    """Counts by bisection how many of some rising numbers are at most, or less than, each value."""
    count, table = x.filled(0), g.constant(np.concatenate([rising[:1], rising]))
    for bit in reversed(range(len(rising).bit_length())):
        further = g("Min", count + 2**bit, len(rising))
        count = g(op, table[further], x).choose(further, count)
    return count


def _log(g: Graph, x: Value) -> Value:
    # ONNX Runtime's logarithm is wrong for subnormal numbers.
    return (x < 2.0**-1000).choose(g("Log", x * 2.0**64) - 64 * math.log(2), g("Log", x))


def _log1p(g: Graph, size: Value) -> Value:
    # The second term adds back what rounding the sum lost.
    total = size + 1.0
    return g("Log", total) + (total < 2.0).choose((total - 1.0 - size) * (total - 2.0), 0.0)


def _arcsinh(g: Graph, size: Value) -> Value:
    excess = size * size / (g("Sqrt", size * size + 1.0) + 1.0)
    return (size > 1e100).choose(g("Log", size) + math.log(2), _log1p(g, size + excess))


def _normal_quantile(g: Graph, share: Value) -> Value:
    """ONNX has no Erf of doubles, so this is a polynomial in ``log(-log(tail))``."""
    quantile = np.vectorize(lambda u: NormalDist().inv_cdf(math.exp(-math.exp(u))))
    ends = [math.log(-math.log(tail)) for tail in (0.5, _LEAST_SHARE)]
    fitted = np.polynomial.Chebyshev.interpolate(quantile, 20, ends)
    polynomial = fitted.convert(ends, np.polynomial.Polynomial)
    offset, scale = polynomial.mapparms()
    tail = clip(g, (share < 0.5).choose(share, -share + 1.0), _LEAST_SHARE, math.inf)
    x, total = g("Log", -g("Log", tail)) * scale + offset, g.constant(0.0)
    for coefficient in polynomial.coef[::-1]:
        total = total * x + coefficient
    return total * g("Sign", -share + 0.5)


def _expm1(g: Graph, x: Value) -> Value:
    return (abs(x) < 1e-5).choose(x * (x * 0.5 + 1.0), g("Exp", x) - 1.0)


def _log10(g: Graph, x: Value) -> Value:
    # A power of ten must give a whole number.
    whole = g("Round", log := _log(g, x) / math.log(10))
    return g("Pow", 10.0, whole).equals(x).choose(whole, log)


def angle(g: Graph, y: Value, x: Value) -> Value:
    """The arctangent of ``y / x``. ONNX Runtime has it for float32, which one step corrects."""
    rough = g("Atan", (y / x).cast(FLOAT)).cast(DOUBLE)
    sine, cosine = g("Sin", rough), g("Cos", rough)
    return rough + (y * cosine - x * sine) / (x * cosine + y * sine)


_FUNCTIONS: dict[str, Callable[[Graph, Value], Value]] = {
    "arccos": lambda g, x: angle(g, g("Sqrt", -x + 1.0), g("Sqrt", x + 1.0)) * 2.0,
    "arcsin": lambda g, x: angle(g, x, g("Sqrt", (-x + 1.0) * (x + 1.0))),
    "arctan": lambda g, x: angle(g, x, g.constant(1.0)),
    "cosh": lambda g, x: (g("Exp", x) + g("Exp", -x)) / 2.0,
    "log10": _log10,
    "log1p": lambda g, x: (abs(x) < 1e-5).choose(x * (x * -0.5 + 1.0), g("Log", x + 1.0)),
    "sign": lambda g, x: g("IsNaN", x).choose(x, g("Sign", x)),
    "sinh": lambda g, x: (_expm1(g, x) - _expm1(g, -x)) / 2.0,
    "tan": lambda g, x: g("Sin", x) / g("Cos", x),
    "trunc": lambda g, x: (x < 0.0).choose(g("Ceil", x), g("Floor", x)),
    "arcsinh": lambda g, x: g("Sign", x) * _arcsinh(g, abs(x)),
    "cbrt": lambda g, x: g("Sign", x) * g("Pow", abs(x), 1 / 3),
    "expm1": _expm1,
    "float32": lambda g, x: x.cast(FLOAT).cast(DOUBLE),
    "log": _log,
    "normal_quantile": _normal_quantile,
    "signed_log1p": lambda g, x: g("Sign", x) * _log1p(g, abs(x)),
}
_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "equal": Value.equals,
    "not_equal": lambda x, y: ~x.equals(y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


@step_per_value
def unary(g: Graph, x: Value, function: str) -> Value:
    if function in ("abs", "ceil", "cos", "exp", "floor", "round", "sin", "sqrt", "tanh"):
        return g(function.title(), x)
    if function not in _FUNCTIONS:
        raise g.refusal(f"it needs the function {function!r}, which has no ONNX form.")
    return _FUNCTIONS[function](g, x)


@step_per_value
def binary(g: Graph, *given: Value, function: str, left: Any = None, right: Any = None) -> Value:
    operands = [own for own in (left, *given, right) if own is not None]
    if function in _OPERATORS:
        return g(_OPERATORS[function], *operands)
    x, y = (own if isinstance(own, Value) else g.constant(own) for own in operands)
    match function:
        case "fmod":
            return g("Mod", x, y, fmod=1)
        case "and":
            return (x.equals(0.0) | y.equals(0.0)).choose(0.0, x * y)
        case "or":
            return (x.equals(1.0) | y.equals(1.0)).choose(1.0, x + y)
        case "power":
            value = g("Pow", x, y)
        case "floor_divide":
            value = g("Floor", x / y)
        case "modulo":
            value = x - y * g("Floor", x / y)
        case _:
            value = COMPARISONS[function](x, y).cast(DOUBLE)
    return (finite(x) & finite(y)).choose(value, math.nan)


@step_per_value
def fill_missing(g: Graph, x: Value, value: float) -> Value:
    return finite(x).choose(x, value)


@step
def is_missing(g: Graph, x: Operand) -> Operand:
    return Operand((x.missing or ~finite(x.values)).cast(DOUBLE), x.lengths)


@step_per_value
def clip(g: Graph, x: Value, low: float, high: float) -> Value:
    return (x < low).choose(low, (x > high).choose(high, x))


@step_per_value
def check(g: Graph, x: Value, problem: str, low: float, high: float, required: bool) -> Value:
    outside, present = (x < low) | (x > high), finite(x)
    bad = outside | ~present if required else outside & present
    return g.checked(x, bad, problem.replace("{}", "a value"))


@step_of_nodes
def to_integer(g: Translation, exact: Node, fill: int) -> Operand:
    """The column is an int64 input, since a double would round it. Only a marker is missing.

    An expression is a double all along, and a side table holds both.
    """
    if (source := exact.inputs[0] if exact.step == "check" else exact).step in ("named", "take"):
        x = g.operand(exact).values
        whole = g("Floor", x).equals(x)
        if source.step == "take":
            options = {"integers": source.options["integers"]} | {
                name: own for name, own in source.options.items() if "field" in name
            }
            integers = g.operand(Node("take", source.inputs, options)).values
        else:
            whole, integers = whole & (abs(x) < 2.0**53), finite(x).choose(x, 0.0).cast(INT64)
        x = g.checked(x, finite(x) & ~whole, "a value is not exactly an integer")
        return Operand(finite(x).choose(integers, fill))
    if exact.step == "read":
        integers = g.cells(exact.options["column"].name, INT64)
        reading = exact.options["column"].reading
        for marker in map(float, reading.null_numbers if reading else ()):
            integers = integers.cast(DOUBLE).equals(marker).choose(fill, integers)
        return Operand(integers)
    # The only step that keeps a number exact is a check.
    integers = to_integer(g, exact.inputs[0], fill).values
    zeros = check(g, integers.cast(DOUBLE), **exact.options) * 0.0
    return Operand(integers + zeros.cast(INT64))


@step_per_value
def bucketize(g: Graph, x: Value, edges: Any, first_id: int) -> Value:
    return finite(x).choose(count_below(g, edges, x) + first_id, MISSING_ID)


@step_per_value
def interpolate(g: Graph, x: Value, knots: Any) -> Value:
    last, table = len(knots) - 1, g.constant(knots)
    before, below = count_below(g, knots, x) - 1, count_below(g, knots, x, "Less")
    low, high = table[before], table[g("Min", before + 1, last)]
    between = before.cast(DOUBLE) + (x - low) / (high - low)
    place = (x < knots[0]).choose(0.0, (x > knots[-1]).choose(float(last), between))
    return low.equals(x).choose((below + before).cast(DOUBLE) / 2.0, place) / float(last)
