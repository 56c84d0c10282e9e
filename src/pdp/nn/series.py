"""The window operations of ``TimeSeriesFeature`` as layers on ``[B, T, F]``, oldest step first.

They have no parameters, run on any device and pass gradients. ``[B, T]`` counts as one feature, and
NaN is a missing value. The ``K`` outputs of a feature lie side by side. No step's output depends on
a later step.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pdp.errors import DataError, OptionError
from pdp.features import options
from pdp.nn.window_stats import Sample, divide, root
from pdp.ops.series import FILLS, SPECTRA
from pdp.stats import windows
from pdp.stats.autocorrelation import Runs, strongest

__all__ = [
    "Differences",
    "ExponentialAverage",
    "FFTFeatures",
    "FillGaps",
    "Lags",
    "Rolling",
    "SeasonalDecomposition",
    "WaveletTransform",
    "WindowStats",
]


def _delayed(series: Tensor, steps: int) -> Tensor:
    return pad(series, (steps, 0), value=math.nan)[..., : series.shape[-1]]


def _trailing(series: Tensor, window: int, *, include_current: bool) -> Tensor:
    """``[..., T]`` as the window ``[..., T, window]`` of each step."""
    padded = pad(series, (window - include_current, 0), value=math.nan)
    return padded.unfold(-1, window, 1)[..., : series.shape[-1], :]


class _SeriesLayer(nn.Module):
    """Subclasses turn series ``[B, F, T]`` into ``[B, F, K]`` or ``[B, F, T, K]``, NaN and all."""

    def __init__(self, impute: float) -> None:
        super().__init__()
        self.impute = impute
        if not options.is_number(impute):
            options.refuse(self, "impute", "a finite number")

    def _check_counts(self, option: str) -> None:
        counts = getattr(self, option)
        if not counts or not all(type(count) is int and count > 0 for count in counts):
            options.refuse(self, option, "a list of positive integers")

    def _need(self, series: Tensor, steps: int) -> None:
        if series.shape[-1] < steps:
            raise DataError(f"{self} needs at least {steps} steps, got {series.shape[-1]}.")

    def _compute(self, series: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (2, 3) or not x.is_floating_point():
            raise DataError(
                f"{type(self).__name__} takes floats [B, T, F] or [B, T], got "
                f"{x.dtype} {list(x.shape)}."
            )
        series = x[:, None] if x.dim() == 2 else x.transpose(1, 2)
        self._need(series, 1)
        # Sums over a window would lose too much in half precision.
        series = series.to(torch.promote_types(x.dtype, torch.float32))
        found = self._compute(series.masked_fill(series.isinf(), math.nan))
        found = found.masked_fill(found.isnan(), self.impute)
        return found.movedim(1, -2).flatten(-2).to(x.dtype)

    def extra_repr(self) -> str:
        shown = (name for name in vars(self) if name != "training" and not name.startswith("_"))
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)


class Lags(_SeriesLayer):
    """Each step's earlier values: ``[B, T, F * len(lags)]``.

    Args:
        lags: How many steps back.
        impute: What stands in for a missing output, here and in the other layers.
    """

    def __init__(self, lags: Sequence[int], *, impute: float = 0.0) -> None:
        super().__init__(impute)
        self.lags = _listed(lags)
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
        """With the lags at which the series in ``x`` correlate most with themselves."""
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


class Differences(_SeriesLayer):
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
        self.distances, self.order, self.include_current = (
            _listed(distances),
            order,
            include_current,
        )
        self._check_counts("distances")
        options.check_integer(self, "order", 1)

    def _compute(self, series: Tensor) -> Tensor:
        columns = []
        for distance in self.distances:
            change = series if self.include_current else _delayed(series, 1)
            for _ in range(self.order):
                change = change - _delayed(change, distance)
            columns.append(change)
        return torch.stack(columns, -1)


class ExponentialAverage(_SeriesLayer):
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
        self.spans, self.include_current = _listed(spans), include_current
        self._check_counts("spans")

    def _compute(self, series: Tensor) -> Tensor:
        series = series if self.include_current else _delayed(series, 1)
        missing, columns = series.isnan(), []
        for span in self.spans:
            sums, reach = (
                torch.stack([series.masked_fill(missing, 0), (~missing).to(series.dtype)]),
                1,
            )
            # Each round doubles how far back the sums reach.
            while reach < series.shape[-1]:
                sums = sums + pad(sums, (reach, -reach)) * (1 - 2 / (span + 1)) ** reach
                reach *= 2
            columns.append(_forward_filled(divide(sums[0], sums[1]).masked_fill(missing, math.nan)))
        return torch.stack(columns, -1)


def _forward_filled(series: Tensor) -> Tensor:
    steps = torch.arange(series.shape[-1], device=series.device)
    return series.gather(-1, (steps * ~series.isnan()).cummax(-1).values)


class FillGaps(_SeriesLayer):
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
            earlier = _trailing(series, self.window, include_current=False)
            means = divide(earlier.nan_to_num().sum(-1), (~earlier.isnan()).sum(-1), math.nan)
            filled = torch.where(series.isnan(), means, series)
        else:
            filled = _forward_filled(series)
        return torch.stack([filled, series.isnan().to(series.dtype)][: 1 + self.indicator], -1)


class _WindowLayer(_SeriesLayer):
    """Describes a whole window, ``[..., T]`` to ``[..., K]``."""

    def _complete(self, series: Tensor) -> Tensor:
        return series.masked_fill(series.isnan(), self.impute)


class WindowStats(_WindowLayer):
    """Statistics of the whole window, which skip missing values: ``[B, F * len(stats)]``.

    Args:
        stats: Names, as in ``TimeSeriesFeature(rolling_stats=...)``.
        impute: What stands in for a statistic of too few values.
    """

    def __init__(
        self, stats: Sequence[str] = ("mean", "std", "min", "max", "median"), *, impute: float = 0.0
    ) -> None:
        super().__init__(impute)
        self.stats = _listed(stats)
        self._parsed = windows.parse_statistics(self.stats, "WindowStats")
        if not self._parsed:
            options.refuse(self, "stats", "a list of names such as ['mean', 'std']")

    def _compute(self, series: Tensor) -> Tensor:
        sample, columns = Sample(series), []
        for name, parameter in self._parsed:
            few = sample.count < windows.least_values(name, parameter)
            columns.append(sample.statistic(name, parameter).masked_fill(few, math.nan))
        return torch.stack(columns, -1)


class FFTFeatures(_WindowLayer):
    """The spectrum of the whole window, less its mean: ``[B, F * K]``.

    Args:
        method: As in ``TimeSeriesFeature(fft=...)``. ``K`` is ``count`` for ``"amplitude"`` and
            ``"power"``, ``3 * count`` for ``"dominant"``, and 8 for ``"stats"``.
        count: How many frequencies; by default 5, or all if there are fewer.
        taper: None, ``"hann"`` or ``"hamming"``.
        impute: What stands in for a missing value.
    """

    def __init__(
        self,
        method: str = "amplitude",
        *,
        count: int | None = None,
        taper: str | None = None,
        impute: float = 0.0,
    ) -> None:
        super().__init__(impute)
        self.method, self.count, self.taper = method, count, taper
        options.check_choice(self, "method", SPECTRA)
        options.check_choice(self, "taper", windows.TAPERS)
        options.check_integer(self, "count", 1, optional=True)
        if method == "stats" and count is not None:
            options.refuse(self, "count", "None with method='stats'")

    def _compute(self, series: Tensor) -> Tensor:
        self._need(series, 8 if self.method == "stats" else 2 * (self.count or 1))
        steps, series = series.shape[-1], self._complete(series)
        count, series = self.count or min(5, steps // 2), series - series[..., :1]
        taper = series.new_tensor(windows.TAPERS[self.taper](steps))
        bins = torch.fft.rfft((series - series.mean(-1, keepdim=True)) * taper)[..., 1:]
        if self.method == "amplitude":
            return bins[..., :count].abs()
        power = bins.real.square() + bins.imag.square()
        power = divide(power, power.amax(-1, keepdim=True))
        if self.method == "power":
            return power[..., :count]
        if self.method == "dominant":
            ranked, at = (t[..., :count] for t in power.sort(dim=-1, descending=True, stable=True))
            picked = bins.gather(-1, at)
            triples = torch.stack(
                [picked.abs(), (at + 1).to(power.dtype) / steps, picked.angle()], -1
            )
            # What is left of an absent frequency is rounding, and has no phase.
            return (
                triples * (ranked > 100 * torch.finfo(power.dtype).eps ** 2)[..., None]
            ).flatten(-2)
        sample, half = Sample(power), steps // 2
        shape = [
            sample.mean,
            sample.quantile(0.5),
            *map(sample.statistic, ("std", "skewness", "kurtosis")),
        ]
        bands = power.tensor_split([half // 5, half * 3 // 5], -1)
        return torch.stack(shape + [divide(band.sum(-1), power.sum(-1)) for band in bands], -1)


class WaveletTransform(_WindowLayer):
    """The whole window's coefficients, as PyWavelets' ``wavedec`` gives them: ``[B, F * K]``.

    Args:
        wavelet: ``"haar"``, or ``"db1"`` to ``"db10"``.
        levels: How many times to halve the window.
        keep: As in ``TimeSeriesFeature(wavelet_keep=...)``.
        impute: What stands in for a missing value.
    """

    def __init__(
        self,
        wavelet: str = "haar",
        *,
        levels: int = 3,
        keep: str | Sequence[int] = "all",
        impute: float = 0.0,
    ) -> None:
        super().__init__(impute)
        self.wavelet, self.levels, self.keep = wavelet, levels, keep
        options.check_choice(self, "wavelet", windows.WAVELETS)
        options.check_integer(self, "levels", 1)
        named = {"all": range(levels + 1), "rms": range(levels + 1), "approximation": [0]}
        self._kept = _listed(named.get(str(keep), keep))
        if not self._kept or not all(level in range(levels + 1) for level in self._kept):
            options.refuse(
                self, "keep", f"'all', 'approximation', 'rms' or levels from 0 to {levels}"
            )
        low = windows.low_pass(wavelet)
        self._filters = np.stack([low[::-1], low * (-1.0) ** np.arange(len(low))], 1).tolist()

    def _compute(self, series: Tensor) -> Tensor:
        coarse, filters, runs = self._complete(series), series.new_tensor(self._filters), {}
        for level in range(1, self.levels + 1):
            steps, taps = coarse.shape[-1], len(filters)
            at = torch.arange(2 - taps, steps + taps - 1, device=series.device) % (2 * steps)
            mirrored = coarse[..., torch.minimum(at, 2 * steps - 1 - at)]
            coarse, runs[level] = (mirrored.unfold(-1, taps, 2) @ filters).unbind(-1)
        runs[0] = coarse
        kept = [runs[level] for level in (0, *range(self.levels, 0, -1)) if level in self._kept]
        if self.keep == "rms":
            kept = [root(run.square().mean(-1, keepdim=True)) for run in kept]
        return torch.cat(kept, -1)


class SeasonalDecomposition(_WindowLayer):
    """The last step's trend, season and residual, and the next step's season: ``[B, F * 4]``.

    Args:
        period: The steps in a season. The window must hold two.
        method: ``"additive"`` or ``"multiplicative"``.
        impute: What stands in for a missing value.
    """

    def __init__(self, period: int, *, method: str = "additive", impute: float = 0.0) -> None:
        super().__init__(impute)
        self.period, self.method = period, method
        options.check_integer(self, "period", 2)
        options.check_choice(self, "method", ("additive", "multiplicative"))

    def _without(self, values: Tensor, part: Tensor) -> Tensor:
        return values - part if self.method == "additive" else divide(values, part, 1.0)

    def _compute(self, series: Tensor) -> Tensor:
        self._need(series, 2 * self.period)
        series = self._complete(series)
        trend = series.unfold(-1, self.period, 1).mean(-1)
        rest = self._without(series[..., self.period - 1 :], trend)
        # Padded at the front, so that the last step is the last phase.
        phases = pad(rest, (-rest.shape[-1] % self.period, 0), value=math.nan)
        seasons = phases.unflatten(-1, (-1, self.period)).nanmean(-2)
        seasons = self._without(seasons, seasons.mean(-1, keepdim=True))
        residual = self._without(rest[..., -1], seasons[..., -1])
        return torch.stack([trend[..., -1], seasons[..., -1], residual, seasons[..., 0]], -1)


class Rolling(_SeriesLayer):
    """A whole-window layer on each step's trailing window: ``[B, T, F * K]``.

    ``Rolling(WindowStats(["mean"]), 7)`` is a moving average. Steps before the first are missing.

    Args:
        layer: ``WindowStats``, ``FFTFeatures``, ``WaveletTransform`` or ``SeasonalDecomposition``.
        window: How many steps.
        include_current: Whether a window ends at the step itself, and not at the one before.
    """

    def __init__(self, layer: nn.Module, window: int, *, include_current: bool = False) -> None:
        if not isinstance(layer, _WindowLayer):
            raise OptionError(
                f"Rolling takes a whole-window layer such as WindowStats(); got {layer!r:.80}."
            )
        super().__init__(layer.impute)
        self.layer, self.window, self.include_current = layer, window, include_current
        options.check_integer(self, "window", 1)

    def _compute(self, series: Tensor) -> Tensor:
        return self.layer._compute(
            _trailing(series, self.window, include_current=self.include_current)
        )


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]
