"""Layers that describe a whole window."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pdp.errors import OptionError
from pdp.features import options
from pdp.features.series import statistics
from pdp.features.series.kernel import SPECTRA
from pdp.nn.series.base import SeriesLayer, as_list, trailing_windows
from pdp.nn.series.sample import WindowValues, divide, safe_sqrt


class _WindowLayer(SeriesLayer):
    """Describes a whole window, ``[..., T]`` to ``[..., K]``."""

    def _imputed(self, series: Tensor) -> Tensor:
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
        self.stats = as_list(stats)
        self._parsed = statistics.parse_statistics(self.stats, "WindowStats")
        if not self._parsed:
            options.refuse(self, "stats", "a list of names such as ['mean', 'std']")

    def _compute(self, series: Tensor) -> Tensor:
        sample, columns = WindowValues(series), []
        for name, parameter in self._parsed:
            few = sample.count < statistics.least_values(name, parameter)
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
        options.check_choice(self, "taper", statistics.TAPERS)
        options.check_integer(self, "count", 1, optional=True)
        if method == "stats" and count is not None:
            options.refuse(self, "count", "None with method='stats'")

    def _compute(self, series: Tensor) -> Tensor:
        self._require_steps(series, 8 if self.method == "stats" else 2 * (self.count or 1))
        steps, series = series.shape[-1], self._imputed(series)
        count, series = self.count or min(5, steps // 2), series - series[..., :1]
        taper = series.new_tensor(statistics.TAPERS[self.taper](steps))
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
            # An absent frequency leaves only rounding errors, whose phase means nothing.
            return (
                triples * (ranked > 100 * torch.finfo(power.dtype).eps ** 2)[..., None]
            ).flatten(-2)
        sample, half = WindowValues(power), steps // 2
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
        options.check_choice(self, "wavelet", statistics.WAVELETS)
        options.check_integer(self, "levels", 1)
        named = {"all": range(levels + 1), "rms": range(levels + 1), "approximation": [0]}
        self._kept = as_list(named.get(str(keep), keep))
        if not self._kept or not all(level in range(levels + 1) for level in self._kept):
            options.refuse(
                self, "keep", f"'all', 'approximation', 'rms' or levels from 0 to {levels}"
            )
        low = statistics.low_pass(wavelet)
        self._filters = np.stack([low[::-1], low * (-1.0) ** np.arange(len(low))], 1).tolist()

    def _compute(self, series: Tensor) -> Tensor:
        coarse, filters, runs = self._imputed(series), series.new_tensor(self._filters), {}
        for level in range(1, self.levels + 1):
            steps, taps = coarse.shape[-1], len(filters)
            at = torch.arange(2 - taps, steps + taps - 1, device=series.device) % (2 * steps)
            mirrored = coarse[..., torch.minimum(at, 2 * steps - 1 - at)]
            coarse, runs[level] = (mirrored.unfold(-1, taps, 2) @ filters).unbind(-1)
        runs[0] = coarse
        kept = [runs[level] for level in (0, *range(self.levels, 0, -1)) if level in self._kept]
        if self.keep == "rms":
            kept = [safe_sqrt(run.square().mean(-1, keepdim=True)) for run in kept]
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
        self._require_steps(series, 2 * self.period)
        series = self._imputed(series)
        trend = series.unfold(-1, self.period, 1).mean(-1)
        rest = self._without(series[..., self.period - 1 :], trend)
        # Padded at the front, so that the last step is the last phase.
        phases = pad(rest, (-rest.shape[-1] % self.period, 0), value=math.nan)
        seasons = phases.unflatten(-1, (-1, self.period)).nanmean(-2)
        seasons = self._without(seasons, seasons.mean(-1, keepdim=True))
        residual = self._without(rest[..., -1], seasons[..., -1])
        return torch.stack([trend[..., -1], seasons[..., -1], residual, seasons[..., 0]], -1)


class Rolling(SeriesLayer):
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
        options.check_flag(self, "include_current")

    def _compute(self, series: Tensor) -> Tensor:
        return self.layer._compute(
            trailing_windows(series, self.window, include_current=self.include_current)
        )
