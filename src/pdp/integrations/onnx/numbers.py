"""Numbers in standard operators, in float64 and step for step as csrc/kernels/numbers.cpp."""

import math
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from pdp.features.binned import BinnedStage
from pdp.features.numerical import NumberStage
from pdp.features.passthrough import PassthroughStage
from pdp.integrations.onnx.graph import BOOL, DOUBLE, FLOAT, INT64, Graph
from pdp.integrations.onnx.lists import as_output
from pdp.ops.numbers import TRANSFORMS, NumberPlan
from pdp.schema import MISSING_ID, UNKNOWN_ID

_LEAST_SHARE = 1e-7
# Below this, two terms of a series are more exact than the formula.
_NEAR_ZERO = 1e-5


def _log1p(g: Graph, size: str) -> str:
    series = g("Mul", size, g("Sub", 1.0, g("Mul", size, 0.5)))
    return g("Where", g("Less", size, _NEAR_ZERO), series, g("Log", g("Add", size, 1.0)))


def _box_cox_of_log(g: Graph, log: str, power: float) -> str:
    if power == 0:
        return log
    x = g("Mul", log, power)
    series = g("Mul", x, g("Add", 1.0, g("Mul", x, 0.5)))
    expm1 = g("Where", g("Less", g("Abs", x), _NEAR_ZERO), series, g("Sub", g("Exp", x), 1.0))
    return g("Div", expm1, power)


def _arcsinh(g: Graph, size: str) -> str:
    square = g("Mul", size, size)
    excess = g("Div", square, g("Add", 1.0, g("Sqrt", g("Add", square, 1.0))))
    huge = g("Add", g("Log", size), math.log(2))
    return g("Where", g("Greater", size, 1e100), huge, _log1p(g, g("Add", size, excess)))


def _rank(g: Graph, values: str, knots: Any) -> str:
    last = len(knots) - 1
    above, below = (g.count_below(knots, values, equal=equal) for equal in (True, False))
    before = g("Sub", above, 1)
    low, high = g("Gather", knots, g("Max", before, 0)), g("Gather", knots, g("Min", above, last))
    between = g("Add", g.cast(before, DOUBLE), g("Div", g("Sub", values, low), g("Sub", high, low)))
    place = g("Where", g("Equal", above, 0), 0.0, between)
    place = g("Where", g("Greater", above, last), float(last), place)
    middle = g("Mul", g.cast(g("Add", below, before), DOUBLE), 0.5)
    return g("Div", g("Where", g("Less", below, above), middle, place), float(last))


@cache
def _normal_polynomial() -> Any:
    """The normal quantile of a tail share ``p``, as a polynomial in ``log(-log(p))``."""
    quantile = np.vectorize(lambda u: NormalDist().inv_cdf(math.exp(-math.exp(u))))
    ends = [math.log(-math.log(share)) for share in (0.5, _LEAST_SHARE)]
    fitted = np.polynomial.Chebyshev.interpolate(quantile, 20, ends)
    return fitted.convert(ends, np.polynomial.Polynomial)


def _normal_quantile(g: Graph, share: str) -> str:
    polynomial = _normal_polynomial()
    offset, scale = map(float, polynomial.mapparms())
    tail = g("Max", g("Min", share, g("Sub", 1.0, share)), _LEAST_SHARE)
    x = g("Add", g("Mul", g("Log", g("Neg", g("Log", tail))), scale), offset)
    total: Any = float(polynomial.coef[-1])
    for coefficient in polynomial.coef[-2::-1].tolist():
        total = g("Add", g("Mul", total, x), coefficient)
    return g("Mul", total, g("Sign", g("Sub", 0.5, share)))


def _transformed(g: Graph, x: str, name: str | None, power: float, knots: Any) -> str:
    if name == "quantile_normal":
        return _normal_quantile(g, _rank(g, x, knots))
    if len(knots):
        return _rank(g, x, knots)
    if name is None:
        return x
    if name == "sqrt":
        return g("Sqrt", x)
    if name in ("log", "box_cox"):
        return _box_cox_of_log(g, g("Log", x), power if name == "box_cox" else 0)
    if name == "logit":
        share = g.clip(x, _LEAST_SHARE, 1 - _LEAST_SHARE)
        return g("Log", g("Div", share, g("Sub", 1.0, share)))
    size = g("Abs", x)
    if name == "yeo_johnson":
        log = _log1p(g, size)
        negative = g("Neg", _box_cox_of_log(g, log, 2 - power))
        return g("Where", g("Less", x, 0.0), negative, _box_cox_of_log(g, log, power))
    odd = {"log1p": _log1p, "arcsinh": _arcsinh, "cbrt": lambda g, size: g("Pow", size, 1 / 3)}
    return g("Mul", g("Sign", x), odd[name](g, size))


def _in_domain(g: Graph, x: str, feature: str, transform: str | None) -> str:
    if transform in ("log", "box_cox"):
        return g.checked(x, g("LessOrEqual", x, 0.0), feature, "a value is not positive")
    if transform == "sqrt":
        return g.checked(x, g("Less", x, 0.0), feature, "a value is negative")
    if transform == "logit":
        outside = g("Or", g("Less", x, 0.0), g("Greater", x, 1.0))
        return g.checked(x, outside, feature, "a value is not from 0 to 1")
    return x


def number_columns(g: Graph, raw: str, feature: str, plan: NumberPlan, knots: Any) -> str:
    """What ``transform_numbers`` gives for one column: float32 ``[B, width]``."""
    present, transform = g.finite(raw), TRANSFORMS[int(plan.transform)]
    filled = _in_domain(g, g("Where", present, raw, plan.impute), feature, transform)
    value = _transformed(g, filled, transform, plan.power, knots)
    columns = [g.clip(g("Div", g("Sub", value, plan.center), plan.divisor), plan.low, plan.high)]
    if plan.period:
        turns = g("Div", g("Mod", filled, plan.period, fmod=1), plan.period)
        angle = g("Mul", turns, 2 * math.pi)
        columns += [g("Where", present, g(op, angle), 0.0) for op in ("Sin", "Cos")]
    if plan.indicator:
        columns.append(g("Where", present, 0.0, 1.0))
    return g.cast(g("Concat", *map(g.column, columns), axis=1), FLOAT)


def lower_numbers(g: Graph, stage: NumberStage) -> dict[str, Any]:
    return {
        name: number_columns(g, g.cells(feature.source(name), DOUBLE), name, *stage._planned(name))
        for name, feature in stage.features.items()
    }


def bin_ids(g: Graph, stage: BinnedStage, name: str) -> str:
    raw = g.cells(stage.features[name].source(name), DOUBLE)
    present = g.finite(raw)
    bins = g.count_below(stage.describe(name)["edges"], g("Where", present, raw, 0.0), equal=True)
    return g("Where", present, g("Add", bins, UNKNOWN_ID + 1), MISSING_ID)


def lower_bins(g: Graph, stage: BinnedStage) -> dict[str, Any]:
    return {o.name: as_output(g, bin_ids(g, stage, o.name), o) for o in stage.outputs()}


def lower_passthrough(g: Graph, stage: PassthroughStage) -> dict[str, Any]:
    results = {}
    for (name, feature), dtype in zip(stage.features.items(), stage.dtypes, strict=True):
        if dtype == "int64":
            results[name] = g.cells(feature.source(name), INT64)
            continue
        raw = g.cells(feature.source(name), DOUBLE)
        present = g.finite(raw)
        value = g("Where", present, raw, float(feature.impute or 0))
        if feature.impute is None:
            value = g.checked(value, g("Not", present), name, "a value is missing or infinite")
        if dtype == "float32":
            value = g.cast(g.clip(value), FLOAT)
        results[name] = g.cast(value, BOOL) if dtype == "bool" else value
    return results
