"""Turns the options of time series into the operations and columns that the kernel runs."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdp.features.options import as_tuple
from pdp.features.series import statistics as windows
from pdp.features.series.durations import Length, duration_text, length
from pdp.features.series.kernel import (
    FILLS,
    SPECTRA,
    ColumnPlan,
    ListPlan,
    WindowKind,
    WindowOperation,
    WindowPlan,
    WindowRules,
    table,
)
from pdp.schema import Output

# A TimeSeriesFeature, which imports this module.
SeriesOptions = Any


class Scales(NamedTuple):
    """What the fit found in a series' own values. Every column is scaled from these.

    Attributes:
        size: Their root mean square, or 0 if nothing is scaled.
    """

    center: float = 0.0
    spread: float = 1.0
    stand_in: float = 0.0
    size: float = 0.0

    def level(self, times: float = 1) -> ColumnPlan:
        """For a column like the values, or like ``times`` of them added up."""
        divisor = self.spread * times if self.size else 1.0
        return ColumnPlan(-1, self.center * times, divisor, self.stand_in * times)

    def change(self, divisor: float = 1, power: int = 1) -> ColumnPlan:
        """For a column like a distance between values."""
        return ColumnPlan(divisor=divisor * self.spread**power if self.size else 1.0)

    def total(self, unit: float, window: Length) -> ColumnPlan:
        """For a sum of terms of about this unit. A duration holds any number of them."""
        if not self.size:
            return ColumnPlan()
        return ColumnPlan(divisor=unit * (1 if window.timed else window.size), squash=window.timed)


class Piece(NamedTuple):
    """An operation, a name and plan for each of its numbers (None drops one), and a flag."""

    operation: WindowOperation
    columns: Sequence[tuple[str | None, ColumnPlan]]
    flag: str
    constants: Sequence[float] = ()


def _statistic(name: str, parameter: float, window: Length, scales: Scales) -> ColumnPlan:
    plan = ColumnPlan()
    if name in ("mean", "min", "max", "quantile", "intercept"):
        plan = scales.level()
    elif name in ("std", "iqr", "slope", "var"):
        plan = scales.change(power=2 if name == "var" else 1)
    elif name == "sum":
        plan = scales.total(scales.size, window) if window.timed else scales.level(window.size)
    elif name == "energy":
        plan = scales.total(scales.size**2, window)
    elif name == "abs_mean":
        plan = ColumnPlan(divisor=scales.size or 1.0, stand_in=abs(scales.stand_in))
    elif "count" in name:
        plan = scales.total(1.0, window)
    return plan._replace(statistic=windows.STATISTICS.index(name), parameter=parameter)


def _fourier(feature: SeriesOptions, operation: WindowOperation, scales: Scales) -> Piece:
    size = feature.samples
    count = feature.fft_count or min(5, size // 2)
    amplitude, plain, ranks = scales.change(math.sqrt(size)), ColumnPlan(), range(1, count + 1)
    dominant = {"amplitude": amplitude, "frequency": plain, "phase": plain}
    columns = {
        "amplitude": [(f"fft_amplitude_{k}", amplitude) for k in ranks],
        "power": [(f"fft_power_{k}", plain) for k in ranks],
        "dominant": [(f"fft_top{k}_{n}", plan) for k in ranks for n, plan in dominant.items()],
        "stats": [(f"fft_{name}", plain) for name in windows.SPECTRUM_STATS],
    }[str(feature.fft)]
    angles = np.arange(size) * math.tau / size
    turns = np.stack([np.cos(angles), np.sin(angles)], 1).ravel()
    constants = [*windows.TAPERS[feature.fft_taper](size), *turns]
    operation = operation._replace(
        kind=WindowKind.FOURIER, first=SPECTRA.index(feature.fft), second=count
    )
    return Piece(operation, columns, "fft", constants)


def _wavelet(feature: SeriesOptions, operation: WindowOperation, scales: Scales) -> Piece:
    levels, keep, wavelet = feature.levels, feature.wavelet_keep, str(feature.wavelet)
    kept = {"all": range(levels + 1), "approximation": [0], "rms": []}.get(
        str(keep), as_tuple(keep)
    )
    gain, taps = 2 ** (levels / 2), windows.low_pass(wavelet)
    columns: list[tuple[str | None, ColumnPlan]] = []
    roots: list[tuple[str | None, ColumnPlan]] = []
    lengths = windows.wavelet_lengths(feature.samples, wavelet, levels)
    for level, count in zip([0, *range(levels, 0, -1)], lengths, strict=True):
        name = f"wavelet_d{level}" if level else f"wavelet_a{levels}"
        plan = scales.change() if level else scales.level(gain)
        columns += [(f"{name}_{i}" if level in kept else None, plan) for i in range(count)]
        plan = plan if level else ColumnPlan(divisor=scales.size * gain or 1.0)
        roots.append((f"{name}_rms" if keep == "rms" else None, plan))
    operation = operation._replace(kind=WindowKind.WAVELET, first=levels, second=len(taps))
    return Piece(operation, columns + roots, "wavelet", taps.tolist())


def _seasons(feature: SeriesOptions, operation: WindowOperation, scales: Scales) -> Piece:
    multiplies = feature.decompose == "multiplicative"
    part = (
        ColumnPlan(center=float(bool(scales.size)), stand_in=1) if multiplies else scales.change()
    )
    coming = None if feature.include_current else "next_season"
    columns = [("trend", scales.level()), ("season", part), ("residual", part), (coming, part)]
    operation = operation._replace(kind=WindowKind.SEASONS, first=feature.season, second=multiplies)
    return Piece(operation, columns, "trend")


def pieces(feature: SeriesOptions, lags: Sequence[int | str], scales: Scales) -> Iterator[Piece]:
    """The operations of one feature, in the order of its columns."""
    current = feature.include_current

    def operation(kind: WindowKind, given: object, first: int = 0) -> WindowOperation:
        return WindowOperation(kind, 0, *length(given), current, first=first)

    def single(operation: WindowOperation, name: str, plan: ColumnPlan) -> Piece:
        return Piece(operation, [(name, plan)], name)

    spacing = length(feature.step).size if feature.step else 1
    if feature.output == "window":
        backs = range(feature.samples - current, 0, -1)
        # The newest sample lies one horizon back.
        shift = length(feature.horizon).size - spacing if isinstance(feature.horizon, str) else 0
        lags = [duration_text(back * spacing + shift) if feature.step else back for back in backs]
    for lag in lags:
        yield single(operation(WindowKind.LAG, lag), f"lag_{lag}", scales.level())
    if current:
        yield single(WindowOperation(WindowKind.LAG, 0, 0, False, True), "current", scales.level())
    statistics = windows.parse_statistics(feature.rolling_stats, "TimeSeriesFeature")
    for window in as_tuple(feature.window) if statistics else ():
        plans = (_statistic(*statistic, length(window), scales) for statistic in statistics)
        names = (f"{name}_{window}" for name in feature.rolling_stats)
        columns = list(zip(names, plans, strict=True))
        yield Piece(operation(WindowKind.ROLLING, window), columns, f"window_{window}")
    for distance in feature.differences:
        own = operation(WindowKind.DIFFERENCE, distance, feature.difference_order)
        yield single(own, f"difference_{distance}", scales.change())
    for window in feature.moving_averages:
        yield single(operation(WindowKind.ROLLING, window), f"average_{window}", scales.level())
    for span in feature.exponential_averages:
        yield single(operation(WindowKind.AVERAGE, span), f"exponential_{span}", scales.level())
    asked = ((feature.fft, _fourier), (feature.wavelet, _wavelet), (feature.decompose, _seasons))
    for make in (make for option, make in asked if option):
        yield make(
            feature, operation(WindowKind.LAG, feature.window)._replace(spacing=spacing), scales
        )


def _fill_length(feature: SeriesOptions) -> Length:
    return length(
        {"seasonal": feature.period, "rolling_mean": feature.fill_window}.get(str(feature.fill), 1)
    )


class Series(NamedTuple):
    """One feature, as it was fitted."""

    name: str
    feature: SeriesOptions
    lags: Sequence[int | str]
    scales: Scales

    def layout(self, own: Sequence[Piece]) -> dict[str, ColumnPlan]:
        """Its columns in order. In a window each flag follows its value; else they come last."""
        values = [{n: plan for n, plan in piece.columns if n} for piece in own]
        flags = [{f"{p.flag}.missing": ColumnPlan()} if self.feature.indicator else {} for p in own]
        paired = [group for pair in zip(values, flags, strict=True) for group in pair]
        groups = paired if self.feature.output == "window" else values + flags
        return {name: plan for group in groups for name, plan in group.items()}

    def output(self, layout: dict[str, ColumnPlan]) -> Output:
        scaling = tuple((0.0, 1.0) if p.squash else (p.center, p.divisor) for p in layout.values())
        if self.feature.output == "window":
            return Output(name=self.name, kind="tensor", width=len(layout), scaling=scaling)
        return Output(
            name=self.name,
            kind="dense",
            width=len(layout),
            columns=tuple(f"{self.name}.{name}" for name in layout),
            knots=((),) * len(layout),
            scaling=scaling,
        )


def build(all_series: Sequence[Series]) -> tuple[WindowPlan, list[Output]]:
    """The plan of the series that share an order, and their outputs."""
    made = [list(pieces(series.feature, series.lags, series.scales)) for series in all_series]
    layouts = [series.layout(own) for series, own in zip(all_series, made, strict=True)]
    outputs = [series.output(layout) for series, layout in zip(all_series, layouts, strict=True)]
    width = sum(output.width for output in outputs if output.kind == "dense")
    ends = {"dense": 0, "tensor": width}
    operations, columns = [], []
    constants = [series.scales.stand_in for series in all_series]
    for index, (own, layout, output) in enumerate(zip(made, layouts, outputs, strict=True)):
        places: dict[str | None, int] = {n: at for at, n in enumerate(layout, ends[output.kind])}
        ends[output.kind] += output.width
        for operation, numbers, flag, own_constants in own:
            operations.append(
                operation._replace(series=index, constants=len(constants), columns=len(numbers))
            )
            constants += own_constants
            for name, column in (*numbers, (f"{flag}.missing", ColumnPlan())):
                columns.append(column._replace(place=places.get(name, -1)))
    fills = [
        (FILLS.index(series.feature.fill), *_fill_length(series.feature)) for series in all_series
    ]
    plan = WindowPlan(
        series=table(fills, np.int64, 3),
        operations=table(operations, np.int64, len(WindowOperation._fields)),
        columns=table(columns, np.float64, len(ColumnPlan._fields)),
        constants=table(constants, np.float64),
        rules=WindowRules(width=width, extra_width=ends["tensor"] - width),
    )
    return plan, outputs


def build_lists(lists: Sequence[ListPlan], series: int) -> WindowPlan:
    """The plan of the histories that share an order, which read this many columns."""
    return WindowPlan(
        series=table([(0, 1, False)] * series, np.int64, 3),
        constants=table([0.0] * series, np.float64),
        lists=table(lists, np.int64, len(ListPlan._fields)),
    )


def history_need(series: Series) -> tuple[int, int, bool]:
    """The rows and the nanoseconds that it reads back, and whether that is all."""
    most, exact = {False: 0, True: 0}, series.feature.fill is None
    for operation, *_ in pieces(series.feature, series.lags, series.scales):
        reach = operation.length - (
            operation.current and not operation.timed and operation.kind != WindowKind.LAG
        )
        if operation.kind == WindowKind.DIFFERENCE:
            reach = operation.length * operation.first + (
                not operation.current and not operation.timed
            )
        elif operation.kind == WindowKind.AVERAGE:
            # What lies further back has under 2^-24 of the weight.
            reach, exact = operation.length * (24 if operation.timed else 9), False
        most[operation.timed] = max(most[operation.timed], reach)
    if series.feature.fill is not None:
        size, timed = _fill_length(series.feature)
        most[timed] += size
    return most[False], most[True], exact
