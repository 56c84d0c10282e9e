"""Statistics along the last dimension, which skip NaN and keep their gradients finite."""

import torch
from torch import Tensor


def divide(top: Tensor, bottom: Tensor, otherwise: float = 0.0) -> Tensor:
    """The quotient, or ``otherwise`` where the divisor is 0."""
    zero = bottom == 0
    return torch.where(zero, otherwise, top / bottom.masked_fill(zero, 1))


def root(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    zero = values <= 0
    return values.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


class Sample:
    """Each window's present values, moved to its front. What is undefined may be any number."""

    def __init__(self, windows: Tensor) -> None:
        order = (~windows.isfinite()).to(torch.int8).sort(dim=-1, stable=True).indices
        moved = windows.gather(-1, order)
        self.present = moved.isfinite()
        self.values = moved.masked_fill(~self.present, 0)
        self.places = order.to(windows.dtype)
        self.count = self.present.sum(-1).to(windows.dtype)
        # Taken about the first value, the deviations of equal values are zeros and not noise.
        self.mean = self.values[..., 0] + self._mean(self.values - self.values[..., :1])
        self.away = (self.values - self.mean[..., None]) * self.present
        self.squares = self.away.square().sum(-1)

    def _mean(self, terms: Tensor) -> Tensor:
        return divide((terms * self.present).sum(-1), self.count)

    def _extreme(self, sign: int) -> tuple[Tensor, Tensor]:
        """The least or the greatest value, and the place of its first occurrence."""
        at = (sign * self.values).masked_fill(~self.present, -torch.inf).argmax(-1, keepdim=True)
        return self.values.gather(-1, at)[..., 0], self.places.gather(-1, at)[..., 0]

    def quantile(self, share: float) -> Tensor:
        ranked = (
            self.values.masked_fill(~self.present, torch.inf)
            .sort(-1)
            .values.masked_fill(~self.present, 0)
        )
        place = ((self.count - 1).clamp(min=0) * share)[..., None]
        below, above = (ranked.gather(-1, at.long()) for at in (place.floor(), place.ceil()))
        return (below + (above - below) * place.frac())[..., 0]

    def _shape(self, power: int) -> Tensor:
        n, deviation = self.count, self.statistic("std")
        total = divide(self.away, deviation[..., None]).pow(power).sum(-1)
        if power == 3:
            return divide(total * n, (n - 1) * (n - 2))
        excess = divide(divide(total * n * (n + 1), n - 1) - 3 * (n - 1) ** 2, (n - 2) * (n - 3))
        return excess * (deviation > 0)

    def _slope(self) -> Tensor:
        along = (self.places - self._mean(self.places)[..., None]) * self.present
        return divide((along * self.away).sum(-1), along.square().sum(-1))

    def _turns(self, sign: int) -> Tensor:
        values = sign * self.values
        higher = values[..., 1:-1] > torch.maximum(values[..., :-2], values[..., 2:])
        return (higher & self.present[..., 2:]).sum(-1)

    def _autocorrelation(self, lag: int) -> Tensor:
        total = (self.away[..., lag:] * self.away[..., :-lag]).sum(-1)
        return divide(total * self.count, (self.count - lag) * self.squares)

    def statistic(self, name: str, parameter: float = 0.0) -> Tensor:
        """One of ``pdp.stats.windows.STATISTICS``."""
        makers = {
            "mean": lambda: self.mean,
            "std": lambda: root(self.statistic("var")),
            "var": lambda: divide(self.squares, self.count - 1),
            "min": lambda: self._extreme(-1)[0],
            "max": lambda: self._extreme(1)[0],
            "sum": lambda: self.values.sum(-1),
            "count": lambda: self.count,
            "quantile": lambda: self.quantile(parameter),
            "iqr": lambda: self.quantile(0.75) - self.quantile(0.25),
            "energy": lambda: self.values.square().sum(-1),
            "abs_mean": lambda: self._mean(self.values.abs()),
            "skewness": lambda: self._shape(3),
            "kurtosis": lambda: self._shape(4),
            "count_above_mean": lambda: (self.away > 0).sum(-1),
            "count_below_mean": lambda: (self.away < 0).sum(-1),
            "first_location_of_max": lambda: self._extreme(1)[1] / self.values.shape[-1],
            "first_location_of_min": lambda: self._extreme(-1)[1] / self.values.shape[-1],
            "slope": self._slope,
            "intercept": lambda: self.mean - self._slope() * self._mean(self.places),
            "peak_count": lambda: self._turns(1),
            "valley_count": lambda: self._turns(-1),
            "autocorrelation": lambda: self._autocorrelation(int(parameter)),
        }
        return makers[name]().to(self.values.dtype)
