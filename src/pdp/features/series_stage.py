"""Fits and runs all time series features."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pdp.errors import DataError
from pdp.features.base import Context, Parts, Stage
from pdp.features.durations import MOST_ROWS, duration_text, length, to_length
from pdp.features.numerical import NumberSummary
from pdp.features.series_order import Memory, Order, OrderKey, TimeFindings
from pdp.features.series_plan import Scales, Series
from pdp.features.state import State, histogram_state
from pdp.features.time_series import TimeSeriesFeature
from pdp.ops.faults import after_columns
from pdp.ops.numbers import NumberPlan, moments, plan_tensor
from pdp.ops.series import place_rows, series_features
from pdp.schema import Output
from pdp.stats.autocorrelation import Runs, strongest
from pdp.stats.histogram import Histogram, Histograms
from pdp.stats.moments import Moments

_MOST_TRIED_LAGS = 10_000


@dataclass(frozen=True)
class SeriesSummary:
    numbers: NumberSummary
    times: tuple[TimeFindings, ...]

    def merge(self, other: "SeriesSummary") -> "SeriesSummary":
        times = tuple(a.merge(b) for a, b in zip(self.times, other.times, strict=True))
        return SeriesSummary(self.numbers.merge(other.numbers), times)


class SeriesStage(Stage[TimeSeriesFeature]):
    """Scales come from the raw values, so a fit takes its chunks in any order.

    Picking lags takes a second pass if the format of the times had to be settled first.
    """

    reads_other_rows = True

    def __init__(self, features: Mapping[str, TimeSeriesFeature], context: Context) -> None:
        super().__init__(features, context)
        groups: dict[OrderKey, dict[str, TimeSeriesFeature]] = {}
        for name, feature in features.items():
            groups.setdefault(OrderKey.of(feature), {})[name] = feature
        self.orders = [Order(key, group) for key, group in groups.items()]
        self.inputs = [block for order in self.orders for block in order.inputs]
        self._names = [name for order in self.orders for name in order.names]
        self._lags = {name: list(feature.given_lags()) for name, feature in features.items()}
        self._summary: NumberSummary | None = None

    def _each(
        self, tensors: Sequence[Tensor]
    ) -> Iterator[tuple[Order, Sequence[Tensor], AbstractContextManager[None]]]:
        """Each order, its tensors, and a context that numbers its columns in errors."""
        columns = 0
        for index, order in enumerate(self.orders):
            yield order, tensors[3 * index : 3 * index + 3], after_columns(columns)
            columns += sum(len(block.columns) for block in order.inputs)

    def _unpicked(self, order: Order) -> list[str]:
        return [n for n in order.names if self.features[n].lags == "auto" and not self._lags[n]]

    def summarize(self, *tensors: Tensor) -> SeriesSummary:
        times = []
        for order, own, numbered in self._each(tensors):
            with numbered:
                times.append(order.examine(*own, sample=bool(self._unpicked(order))))
        values = torch.cat(tensors[2::3])
        rows = moments(values, plan_tensor([NumberPlan()] * len(values)), values.new_empty(0))
        numbers = NumberSummary(Moments.from_rows(rows.numpy()), Histograms.of(values))
        return SeriesSummary(numbers, tuple(times))

    def absorb(self, statistic: SeriesSummary) -> bool:
        pairs = list(zip(self.orders, statistic.times, strict=True))
        again = False
        for order, found in pairs:
            again |= order.unsettled and order.settle(found)
            for name in self._unpicked(order) if found.runs else ():
                assert found.runs is not None
                self._lags[name] = self._pick(name, found.runs, order.names.index(name))
        if again or any(map(self._unpicked, self.orders)):
            return True
        numbers = statistic.numbers
        self._summary = numbers if self._summary is None else self._summary.merge(numbers)
        for order in (order for order, found in pairs if found.tied):
            order.warn_of_ties()
        for name in (name for name in self._names if not self.histogram(name).count):
            warnings.warn(f"Feature {name!r} has no values to fit on.", stacklevel=2)
        self._plan()
        return False

    def _pick(self, name: str, runs: Runs, series: int) -> list[int | str]:
        feature, (most, timed) = self.features[name], length(self.features[name].max_lag)
        step = runs.usual_step() if timed else None
        most = min(most, len(runs.times) - 1) if not timed else most // step if step else 0
        if not 1 <= most <= _MOST_TRIED_LAGS:
            apart = f" that are mostly {duration_text(step)} apart" if step else ""
            raise DataError(
                f"Feature {name!r}: max_lag={feature.max_lag!r} leaves {max(most, 0):,} lags to "
                f"try in {len(runs.times):,} rows{apart}, and lags='auto' tries 1 to "
                f"{_MOST_TRIED_LAGS:,}. Change max_lag, or list the lags."
            )
        correlations = runs.autocorrelation(series, most, step)
        lags = strongest(correlations, feature.lag_count, feature.lag_threshold)
        return [duration_text(lag * step) if step else lag for lag in lags]

    def histogram(self, name: str) -> Histogram:
        assert self._summary is not None
        return self._summary.histograms.columns[self._names.index(name)]

    def series(self, name: str) -> Series:
        """A feature with its fitted lags and scales."""
        assert self._summary is not None
        feature, index = self.features[name], self._names.index(name)
        _, _, mean, _, low, high = self._summary.moments.column(index)
        deviation = float(self._summary.moments.std[index]) if low < high else 0.0
        first, median, third = self.histogram(name).quantiles([0.25, 0.5, 0.75]).tolist()
        scalings = {
            "standard": (mean, deviation),
            "minmax": (low, high - low),
            "robust": (median, third - first),
        }
        center, spread = scalings.get(str(feature.scale), (0.0, 1.0))
        impute = feature.impute
        stand_in = {"mean": mean, "median": median}[impute] if isinstance(impute, str) else impute
        size = math.hypot(mean, deviation)
        if not max(size, spread) < 1e150 or not all(map(math.isfinite, (size, center, spread))):
            raise DataError(
                f"Feature {name!r} has values from {low:.3g} to {high:.3g}, too large for float64 "
                "statistics. Remove them, or take their logarithm."
            )
        size = 0.0 if feature.scale is None else size if size > 1e-150 else 1.0
        scales = Scales(center, spread if spread > 1e-150 else 1.0, stand_in, size)
        return Series(name, feature, self._lags[name], scales)

    def _plan(self) -> None:
        for order in self.orders:
            order.plan([self.series(name) for name in order.names])

    def outputs(self) -> list[Output]:
        return [output for order in self.orders for output in order.outputs]

    def transform(self, *tensors: Tensor) -> Parts:
        results = []
        for order, (data, lengths, values), numbered in self._each(tensors):
            with numbered:
                entities, times = place_rows(data, lengths, order.program.clock)
                results.append(series_features(entities, times, values, order.program))
        return self._parts(results)

    def resume(
        self, tensors: Sequence[Tensor], memories: Sequence[Memory], *, outputs: bool = True
    ) -> tuple[Parts, list[dict[bytes, bytes]]]:
        """As ``transform``, after a memory per order. Also gives what changes in each."""
        results, changes = [], []
        for (order, (data, lengths, values), numbered), memory in zip(
            self._each(tensors), memories, strict=True
        ):
            with numbered:
                dense, extra, changed = order.resume(data, lengths, values, memory, outputs=outputs)
            results.append((dense, extra))
            changes.append(changed)
        return self._parts(results), changes

    def _parts(self, results: Sequence[tuple[Tensor, Tensor]]) -> Parts:
        extras = {}
        for order, (_, extra) in zip(self.orders, results, strict=True):
            first = 0
            for output in (output for output in order.outputs if output.kind == "tensor"):
                own = extra[:, first : first + output.width].contiguous()
                extras[output.name] = own.unflatten(
                    1, (-1, 1 + self.features[output.name].indicator)
                )
                first += output.width
        dense = results[0][0] if len(results) == 1 else torch.cat([own for own, _ in results], 1)
        return Parts(dense, extras=extras)

    def state(self) -> dict[str, Any]:
        assert self._summary is not None
        return {
            "formats": [order.format for order in self.orders],
            "lags": [self._lags[name] for name in self._names],
            "moments": torch.from_numpy(self._summary.moments.to_rows()),
            **histogram_state(self._summary.histograms),
        }

    def restore(self, state: State) -> None:
        count = len(self._names)
        for order, text in zip(
            self.orders, state.values("formats", str | None, len(self.orders)), strict=True
        ):
            state.require(text is None if order.key.sort_by is None else text, "formats")
            order.format = text
        for name, lags in zip(self._names, state.values("lags", list, count), strict=True):
            if self.features[name].lags == "auto":
                state.require(0 < len(lags) < MOST_ROWS and all(map(to_length, lags)), "lags")
                self._lags[name] = lags
        rows = state.tensor("moments", torch.float64, count, 6).numpy()
        self._summary = NumberSummary(Moments.from_rows(rows), state.histograms(count))
        self._plan()

    def describe(self, name: str) -> dict[str, Any]:
        assert self._summary is not None
        _, _, lags, scales = self.series(name)
        rows = self._summary.histograms.rows
        return {
            "rows": rows,
            "missing": rows - self.histogram(name).count,
            "lags": list(lags),
            "format": next(order.format for order in self.orders if name in order.names),
            "impute": scales.stand_in,
            "center": scales.center,
            "spread": scales.spread,
        }
