"""The transforms of ``NumericalFeature``. Each is one function made of steps, and must rise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from pdp.analyzers.base import Floats
from pdp.analyzers.histogram import Histogram
from pdp.backends.cpu import evaluate
from pdp.program import steps
from pdp.program.nodes import Node

_LEAST_SHARE = 1e-7
_QUANTILE_KNOTS = 1000


class Definition(NamedTuple):
    apply: Callable[[Node, "Transform"], Node]
    inverse: Callable[[Floats, "Transform"], Floats]
    fit: Callable[[Histogram], dict[str, Any]] | None
    domain: tuple[float, float]
    problem: str


TRANSFORMS: dict[str | None, Definition] = {}


def transform(
    inverse: Callable[[Floats, "Transform"], Floats],
    *,
    fit: Callable[[Histogram], dict[str, Any]] | None = None,
    domain: tuple[float, float] = (-math.inf, math.inf),
    problem: str = "",
) -> Callable[[Any], Any]:
    """Makes a function a transform of its own name.

    Args:
        inverse: Takes transformed numbers back, in NumPy.
        fit: Finds the transform's ``power`` or ``knots``, if it has any.
        domain: The least and the greatest number that it takes.
        problem: What to say after any other number, with the remedy.
    """

    def register(apply: Any) -> Any:
        TRANSFORMS[apply.__name__] = Definition(apply, inverse, fit, domain, problem)
        return apply

    return register


@dataclass(frozen=True)
class Transform:
    """A transform by its name, with what was fitted for it."""

    name: str | None = None
    power: float = 1.0
    knots: Floats = field(default_factory=partial(np.empty, 0))

    @classmethod
    def fitted(cls, name: str | None, histogram: Histogram) -> "Transform":
        fit = TRANSFORMS[name].fit
        return cls(name, **fit(histogram) if fit else {})

    def checked(self, x: Node) -> Node:
        """The number itself. One outside the domain is an error."""
        definition = TRANSFORMS[self.name]
        return (
            steps.check(x, "{} " + definition.problem, *definition.domain)
            if definition.problem
            else x
        )

    def apply(self, x: Node) -> Node:
        return TRANSFORMS[self.name].apply(x, self)

    def __call__(self, values: Floats) -> Floats:
        return values if self.name is None else evaluate(self.apply, values)

    @np.errstate(all="ignore")
    def inverse(self, values: Floats) -> Floats:
        return TRANSFORMS[self.name].inverse(values, self)


def quantile_knots(histogram: Histogram) -> Floats:
    count = min(max(histogram.count, 2), _QUANTILE_KNOTS)
    return np.maximum.accumulate(histogram.quantiles(np.linspace(0, 1, count)))


def value_at_share(shares: Floats, knots: Floats) -> Floats:
    """The inverse of ``steps.interpolate``."""
    return np.interp(shares, np.linspace(0, 1, len(knots)), knots)


def _signed_expm1(logs: Floats) -> Floats:
    return np.copysign(np.expm1(np.abs(logs)), logs)


def _power_of_log(logs: Node, power: float) -> Node:
    return steps.unary("expm1", logs * power) / power if power else logs


def _log_of_power(values: Floats, power: float) -> Floats:
    return np.log1p(np.maximum(power * values, -1)) / power if power else values


def _yeo_johnson_inverse(y: Floats, t: Transform) -> Floats:
    return _signed_expm1(
        np.where(y >= 0, _log_of_power(y, t.power), -_log_of_power(-y, 2 - t.power))
    )


def _normal_inverse(y: Floats, t: Transform) -> Floats:
    return value_at_share(torch.special.ndtr(torch.from_numpy(y)).numpy(), t.knots)


def _power_limits(name: str, logs: Floats, typical: float) -> tuple[float, float]:
    """The powers that neither overflow nor flatten typical values into one float."""
    most = min(10.0, 300 / max(float(np.abs(logs).max()), 1e-9))
    # Yeo-Johnson raises negative values to 2 - power.
    low, high = -most, most + (0 if name == "box_cox" else 2)
    if typical > 0:
        low = max(low, -16 / typical)
    elif typical < 0:
        high = min(high, (0 if name == "box_cox" else 2) - 16 / typical)
    return low, high


def _likeliest_power(name: str, histogram: Histogram) -> dict[str, float]:
    """The power under which the transformed values are most likely normal."""
    values, weights = histogram.middles, histogram.counts / max(histogram.count, 1)
    if len(values) < 2:
        return {"power": 1.0}
    logs = Transform("log" if name == "box_cox" else "log1p")(values)
    mean_log = float(weights @ logs)

    @np.errstate(all="ignore")
    def likelihood(power: float) -> float:
        transformed = Transform(name, power)(values)
        variance = weights @ (transformed - weights @ transformed) ** 2
        return (
            (power - 1) * mean_log - math.log(variance) / 2 if 0 < variance < math.inf else -1e300
        )

    low, high = _power_limits(name, logs, mean_log)
    golden = (math.sqrt(5) - 1) / 2
    while high - low > 1e-7:
        left, right = high - golden * (high - low), low + golden * (high - low)
        low, high = (low, right) if likelihood(left) > likelihood(right) else (left, high)
    return {"power": (low + high) / 2}


_POSITIVE: dict[str, Any] = {
    "domain": (math.ulp(0), math.inf),
    "problem": "is not positive, as this transform needs. Use 'log1p' or 'yeo_johnson'.",
}

TRANSFORMS[None] = Definition(lambda x, t: x, lambda y, t: y, None, (-math.inf, math.inf), "")


@transform(lambda y, t: np.exp(y), **_POSITIVE)
def log(x: Node, t: Transform) -> Node:
    return steps.unary("log", x)


@transform(lambda y, t: _signed_expm1(y))
def log1p(x: Node, t: Transform) -> Node:
    return steps.unary("signed_log1p", x)


@transform(
    lambda y, t: y**2,
    domain=(0, math.inf),
    problem="is negative and has no square root. Use 'cbrt' or 'log1p'.",
)
def sqrt(x: Node, t: Transform) -> Node:
    return steps.unary("sqrt", x)


@transform(lambda y, t: y**3)
def cbrt(x: Node, t: Transform) -> Node:
    return steps.unary("cbrt", x)


@transform(lambda y, t: np.sinh(y))
def arcsinh(x: Node, t: Transform) -> Node:
    return steps.unary("arcsinh", x)


@transform(
    lambda y, t: 1 / (1 + np.exp(-y)),
    domain=(0, 1),
    problem="is not from 0 to 1, as 'logit' needs. Use another transform.",
)
def logit(x: Node, t: Transform) -> Node:
    share = steps.clip(x, _LEAST_SHARE, 1 - _LEAST_SHARE)
    return steps.unary("log", share / (1 - share))


@transform(
    lambda y, t: np.exp(_log_of_power(y, t.power)),
    fit=partial(_likeliest_power, "box_cox"),
    **_POSITIVE,
)
def box_cox(x: Node, t: Transform) -> Node:
    return _power_of_log(log(x, t), t.power)


@transform(_yeo_johnson_inverse, fit=partial(_likeliest_power, "yeo_johnson"))
def yeo_johnson(x: Node, t: Transform) -> Node:
    logs = log1p(x, t)
    above, below = steps.clip(logs, low=0), steps.clip(-logs, low=0)
    return _power_of_log(above, t.power) - _power_of_log(below, 2 - t.power)


@transform(_normal_inverse, fit=lambda histogram: {"knots": quantile_knots(histogram)})
def quantile_normal(x: Node, t: Transform) -> Node:
    return steps.unary("normal_quantile", steps.interpolate(x, t.knots))
