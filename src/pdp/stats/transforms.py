"""The number transforms in NumPy, for fitting and inverting them. Rows use the C++ ones."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

from pdp.stats.histogram import Histogram
from pdp.stats.moments import Floats

LEAST_SHARE = 1e-7
QUANTILE_KNOTS = 1000


def quantile_knots(histogram: Histogram) -> Floats:
    count = min(max(histogram.count, 2), QUANTILE_KNOTS)
    shares = np.linspace(0, 1, count)
    return np.maximum.accumulate(histogram.quantiles(shares))


def rank(values: Floats, knots: Floats) -> Floats:
    """The share of the knots below each value. Of equal knots the middle counts."""
    shares = np.linspace(0, 1, len(knots))
    return (np.interp(values, knots, shares) + 1 - np.interp(-values, -knots[::-1], shares)) / 2


def unrank(shares: Floats, knots: Floats) -> Floats:
    return np.interp(shares, np.linspace(0, 1, len(knots)), knots)


def _signed_log(values: Floats) -> Floats:
    return np.copysign(np.log1p(np.abs(values)), values)


def _signed_exp(logs: Floats) -> Floats:
    return np.copysign(np.expm1(np.abs(logs)), logs)


def _power_of_log(logs: Floats, power: float) -> Floats:
    return np.expm1(power * logs) / power if power else logs


def _log_of_power(values: Floats, power: float) -> Floats:
    return np.log1p(np.maximum(power * values, -1)) / power if power else values


@dataclass(frozen=True)
class Transform:
    """A rising function of numbers, with what was fitted for it."""

    name: str | None = None
    power: float = 1.0
    knots: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fitted(cls, name: str | None, histogram: Histogram) -> "Transform":
        if name == "quantile_normal":
            return cls(name, knots=quantile_knots(histogram))
        if name in ("box_cox", "yeo_johnson"):
            return cls(name, _likeliest_power(name, histogram))
        return cls(name)

    @np.errstate(all="ignore")
    def __call__(self, x: Floats) -> Floats:
        match self.name:
            case None:
                return x
            case "log1p":
                return _signed_log(x)
            case "logit":
                share = np.clip(x, LEAST_SHARE, 1 - LEAST_SHARE)
                return np.log(share / (1 - share))
            case "box_cox":
                return _power_of_log(np.log(x), self.power)
            case "yeo_johnson":
                log = _signed_log(x)
                above, below = _power_of_log(log, self.power), _power_of_log(-log, 2 - self.power)
                return np.where(x >= 0, above, -below)
            case "quantile_normal":
                share = np.clip(rank(x, self.knots), LEAST_SHARE, 1 - LEAST_SHARE)
                return torch.special.ndtri(torch.from_numpy(share)).numpy()
            case _:
                return getattr(np, self.name)(x)

    @np.errstate(all="ignore")
    def inverse(self, y: Floats) -> Floats:
        match self.name:
            case None:
                return y
            case "log":
                return np.exp(y)
            case "log1p":
                return _signed_exp(y)
            case "sqrt" | "cbrt":
                return y ** (2 if self.name == "sqrt" else 3)
            case "arcsinh":
                return np.sinh(y)
            case "logit":
                return 1 / (1 + np.exp(-y))
            case "box_cox":
                return np.exp(_log_of_power(y, self.power))
            case "yeo_johnson":
                above, below = _log_of_power(y, self.power), _log_of_power(-y, 2 - self.power)
                return _signed_exp(np.where(y >= 0, above, -below))
            case _:
                return unrank(torch.special.ndtr(torch.from_numpy(y)).numpy(), self.knots)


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


def _likeliest_power(name: str, histogram: Histogram) -> float:
    """The power under which the transformed values are most likely normal."""
    values, weights = histogram.middles, histogram.counts / max(histogram.count, 1)
    if len(values) < 2:
        return 1.0
    logs = np.log(values) if name == "box_cox" else _signed_log(values)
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
    return (low + high) / 2
