"""Layers that give each step values from the steps before it."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pdp.analyzers.autocorrelation import Runs, strongest
from pdp.errors import OptionError
from pdp.features import options
from pdp.features.series.kernel import FILLS
from pdp.nn.series.base import SeriesLayer, as_list, trailing_windows
from pdp.nn.series.sample import divide


def _delayed(series: Tensor, steps: int) -> Tensor:
    return pad(series, (steps, 0), value=math.nan)[..., : series.shape[-1]]


def _forward_filled(series: Tensor) -> Tensor:
    steps = torch.arange(series.shape[-1], device=series.device)
    return series.gather(-1, (steps * ~series.isnan()).cummax(-1).values)


class Lags(SeriesLayer):
    """Each step's earlier values: ``[B, T, F * len(lags)]``.

    Args:
        lags: How many steps back.
        impute: What stands in for a missing output, here and in the other layers.
    """

    def __init__(self, lags: Sequence[int], *, impute: float = 0.0) -> None:
        super().__init__(impute)
        self.lags = as_list(lags)
        self._check_counts("lags")

    @classmethod
    def auto(
        cls,
        x: Tensor,
        *,
        max_lag: int = 30,
        lag_count: int = 5,
        lag_threshold: float = 0.0,
        impute: float = 0.0,
    ) -> Self:
        """A layer with the lags at which the series in ``x`` have the most autocorrelation."""
        if x.dim() not in (2, 3) or not 1 <= max_lag < x.shape[1] or lag_count < 1:
            raise OptionError(
                "Lags.auto takes [B, T, F] or [B, T], a max_lag below T and a positive lag_count; "
                f"got {list(x.shape)}, {max_lag} and {lag_count}."
            )
        values = x.detach().movedim(1, -1).reshape(1, -1).cpu().double().numpy()
        runs = Runs.of(*np.divmod(np.arange(values.size), x.shape[1]), values)
        return cls(
            strongest(runs.autocorrelation(0, max_lag, None), lag_count, lag_threshold),
            impute=impute,
        )

    def _compute(self, series: Tensor) -> Tensor:
        return torch.stack([_delayed(series, lag) for lag in self.lags], -1)


class Differences(SeriesLayer):
    """The change over some distances: ``[B, T, F * len(distances)]``.

    Args:
        distances: How many steps apart.
        order: How many times to take each difference.
        include_current: Whether it ends at the step itself, and not at the one before.
        impute: What stands in for a missing output.
    """

    def __init__(
        self,
        distances: Sequence[int] = (1,),
        *,
        order: int = 1,
        include_current: bool = False,
        impute: float = 0.0,
    ) -> None:
        super().__init__(impute)
        self.distances = as_list(distances)
        self.order, self.include_current = order, include_current
        self._check_counts("distances")
        options.check_integer(self, "order", 1)
        options.check_flag(self, "include_current")

    def _compute(self, series: Tensor) -> Tensor:
        columns = []
        for distance in self.distances:
            change = series if self.include_current else _delayed(series, 1)
            for _ in range(self.order):
                change = change - _delayed(change, distance)
            columns.append(change)
        return torch.stack(columns, -1)


class ExponentialAverage(SeriesLayer):
    """Exponentially weighted means, as pandas' ``ewm(span=...)``: ``[B, T, F * len(spans)]``.

    Args:
        spans: In steps.
        include_current: Whether it ends at the step itself, and not at the one before.
        impute: What stands in for a missing output.
    """

    def __init__(
        self, spans: Sequence[int], *, include_current: bool = False, impute: float = 0.0
    ) -> None:
        super().__init__(impute)
        self.spans, self.include_current = as_list(spans), include_current
        self._check_counts("spans")
        options.check_flag(self, "include_current")

    def _compute(self, series: Tensor) -> Tensor:
        series = series if self.include_current else _delayed(series, 1)
        missing, columns = series.isnan(), []
        terms = torch.stack([series.masked_fill(missing, 0), (~missing).to(series.dtype)])
        for span in self.spans:
            sums, reach = terms, 1
            # Each round doubles how far back the sums reach.
            while reach < series.shape[-1]:
                sums = sums + pad(sums, (reach, -reach)) * (1 - 2 / (span + 1)) ** reach
                reach *= 2
            columns.append(_forward_filled(divide(sums[0], sums[1]).masked_fill(missing, math.nan)))
        return torch.stack(columns, -1)


class FillGaps(SeriesLayer):
    """Fills NaN from earlier steps: ``[B, T, F]``, or ``[B, T, F * 2]`` with flags.

    Args:
        fill: ``"forward"``, ``"rolling_mean"`` or ``"seasonal"``.
        window: How many steps the rolling mean takes.
        period: The steps in a season.
        indicator: Whether to follow each value with 1 if it was missing.
        impute: What stands in where no earlier step can.
    """

    def __init__(
        self,
        fill: str = "forward",
        *,
        window: int | None = None,
        period: int | None = None,
        indicator: bool = False,
        impute: float = 0.0,
    ) -> None:
        super().__init__(impute)
        self.fill, self.window, self.period, self.indicator = fill, window, period, indicator
        options.check_choice(self, "fill", FILLS[1:])
        options.check_flag(self, "indicator")
        for option, user in (("window", "rolling_mean"), ("period", "seasonal")):
            if fill == user:
                options.check_integer(self, option, 1)
            elif getattr(self, option) is not None:
                options.refuse(self, option, f"None with fill={fill!r}")

    def _compute(self, series: Tensor) -> Tensor:
        if self.period is not None:
            padded = pad(series, (0, -series.shape[-1] % self.period))
            seasons = padded.unflatten(-1, (-1, self.period))
            filled = _forward_filled(seasons.mT).mT.flatten(-2)[..., : series.shape[-1]]
        elif self.window is not None:
            earlier = trailing_windows(series, self.window, include_current=False)
            means = divide(earlier.nan_to_num().sum(-1), (~earlier.isnan()).sum(-1), math.nan)
            filled = torch.where(series.isnan(), means, series)
        else:
            filled = _forward_filled(series)
        return torch.stack([filled, series.isnan().to(series.dtype)][: 1 + self.indicator], -1)
