"""Statistics along the last dimension, which skip NaN and keep their gradients finite."""

import torch
from torch import Tensor


def divide(top: Tensor, bottom: Tensor, otherwise: float = 0.0) -> Tensor:
    """The quotient, or ``otherwise`` where the divisor is 0."""
    zero = bottom == 0
    return torch.where(zero, otherwise, top / bottom.masked_fill(zero, 1))


def safe_sqrt(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    zero = values <= 0
    return values.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


class WindowValues:
    """The values of each window that are not missing, moved to its front.

    A statistic of too few values is an arbitrary number, which the caller must mask.
    """

    def __init__(self, windows: Tensor) -> None:
        order = (~windows.isfinite()).to(torch.int8).sort(dim=-1, stable=True).indices
        moved = windows.gather(-1, order)
        self.present = moved.isfinite()
        self.values = moved.masked_fill(~self.present, 0)
        self.positions = order.to(windows.dtype)
        self.count = self.present.sum(-1).to(windows.dtype)
        # The first value is subtracted, so that equal values deviate by exactly zero.
        self.mean = self.values[..., 0] + self._mean(self.values - self.values[..., :1])
        self.deviations = (self.values - self.mean[..., None]) * self.present
        self.sum_of_squares = self.deviations.square().sum(-1)

    def _mean(self, terms: Tensor) -> Tensor:
        return divide((terms * self.present).sum(-1), self.count)

    def _extreme(self, sign: int) -> tuple[Tensor, Tensor]:
        """The least or the greatest value, and the place of its first occurrence."""
        at = (sign * self.values).masked_fill(~self.present, -torch.inf).argmax(-1, keepdim=True)
        return self.values.gather(-1, at)[..., 0], self.positions.gather(-1, at)[..., 0]

    def quantile(self, share: float) -> Tensor:
        ranked = (
            self.values.masked_fill(~self.present, torch.inf)
            .sort(-1)
            .values.masked_fill(~self.present, 0)
        )
        place = ((self.count - 1).clamp(min=0) * share)[..., None]
        below, above = (ranked.gather(-1, at.long()) for at in (place.floor(), place.ceil()))
        return (below + (above - below) * place.frac())[..., 0]

    def _standardized_moment(self, power: int) -> Tensor:
        n, deviation = self.count, self.statistic("std")
        total = divide(self.deviations, deviation[..., None]).pow(power).sum(-1)
        if power == 3:
            return divide(total * n, (n - 1) * (n - 2))
        excess = divide(divide(total * n * (n + 1), n - 1) - 3 * (n - 1) ** 2, (n - 2) * (n - 3))
        return excess * (deviation > 0)

    def _slope(self) -> Tensor:
        along = (self.positions - self._mean(self.positions)[..., None]) * self.present
        return divide((along * self.deviations).sum(-1), along.square().sum(-1))

    def _turns(self, sign: int) -> Tensor:
        values = sign * self.values
        higher = values[..., 1:-1] > torch.maximum(values[..., :-2], values[..., 2:])
        return (higher & self.present[..., 2:]).sum(-1)

    def _autocorrelation(self, lag: int) -> Tensor:
        total = (self.deviations[..., lag:] * self.deviations[..., :-lag]).sum(-1)
        return divide(total * self.count, (self.count - lag) * self.sum_of_squares)

    def statistic(self, name: str, parameter: float = 0.0) -> Tensor:
        """One of ``pdp.features.series.statistics.STATISTICS``."""
        makers = {
            "mean": lambda: self.mean,
            "std": lambda: safe_sqrt(self.statistic("var")),
            "var": lambda: divide(self.sum_of_squares, self.count - 1),
            "min": lambda: self._extreme(-1)[0],
            "max": lambda: self._extreme(1)[0],
            "sum": lambda: self.values.sum(-1),
            "count": lambda: self.count,
            "quantile": lambda: self.quantile(parameter),
            "iqr": lambda: self.quantile(0.75) - self.quantile(0.25),
            "energy": lambda: self.values.square().sum(-1),
            "abs_mean": lambda: self._mean(self.values.abs()),
            "skewness": lambda: self._standardized_moment(3),
            "kurtosis": lambda: self._standardized_moment(4),
            "count_above_mean": lambda: (self.deviations > 0).sum(-1),
            "count_below_mean": lambda: (self.deviations < 0).sum(-1),
            "first_location_of_max": lambda: self._extreme(1)[1] / self.values.shape[-1],
            "first_location_of_min": lambda: self._extreme(-1)[1] / self.values.shape[-1],
            "slope": self._slope,
            "intercept": lambda: self.mean - self._slope() * self._mean(self.positions),
            "peak_count": lambda: self._turns(1),
            "valley_count": lambda: self._turns(-1),
            "autocorrelation": lambda: self._autocorrelation(int(parameter)),
        }
        return makers[name]().to(self.values.dtype)
