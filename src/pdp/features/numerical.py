"""Numbers: imputed, transformed and scaled."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdp.errors import DataError
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.binned import BinnedStage
from pdp.features.state import State, histogram_state
from pdp.ops.numbers import TRANSFORMS, NumberPlan, moments, plan_tensor, transform_numbers
from pdp.ops.program import Kernel, Step
from pdp.packing.inputs import Form
from pdp.schema import Output
from pdp.stats.distribution import diagnose
from pdp.stats.histogram import Histogram, Histograms
from pdp.stats.moments import Floats, Moments
from pdp.stats.transforms import Transform, quantile_knots, rank, unrank

_LEARNED_TRANSFORMS = ("box_cox", "yeo_johnson", "quantile_normal", "auto")
_MOST_KNOTS = 129


@dataclass(frozen=True, kw_only=True)
class NumericalFeature(Feature, kind="numerical"):
    """A number, which is imputed, then transformed, then scaled, then clipped.

    Statistics come from the values that are present. NaN and infinite values count as missing.

    Attributes:
        impute: What stands in for a missing value: ``"mean"``, ``"median"`` or a number.
        indicator: Whether to add a column that is 1 where the value was missing.
        transform: None, ``"log"``, ``"log1p"`` (which keeps the sign), ``"sqrt"``, ``"cbrt"``,
            ``"arcsinh"``, ``"logit"``, ``"box_cox"``, ``"yeo_johnson"``, ``"quantile_normal"``,
            or ``"auto"`` to choose by the column's distribution.
        scale: ``"standard"`` (mean 0, deviation 1), ``"minmax"`` (0 to 1), ``"robust"`` (median 0,
            interquartile range 1), ``"quantile"`` (the share of fitted values below) or None.
        clip: Bounds on the scaled value: ``(low, high)``, or ``c`` for ``(-c, c)``.
        period: Adds the sine and cosine of the raw value over this period.
        bins: Gives the id of a bin in place of a number. A count of bins that hold equal shares
            of the fitted values, or a list of rising edges.
        binning: ``"quantile"``, or ``"uniform"`` for a count of bins of equal width.
        output: With bins, ``"id"`` or ``"one_hot"``.
    """

    impute: str | float = "mean"
    indicator: bool = False
    transform: str | None = None
    scale: str | None = "standard"
    clip: float | tuple[float, float] | None = None
    period: float | None = None
    bins: int | tuple[float, ...] | None = None
    binning: str = "quantile"
    output: str = "id"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_flag(self, "indicator")
        options.check_choice(self, "transform", (*TRANSFORMS, "auto"))
        options.check_choice(self, "scale", ("standard", "minmax", "robust", "quantile", None))
        options.check_choice(self, "binning", ("quantile", "uniform"))
        options.check_choice(self, "output", ("id", "one_hot"))
        if self.impute not in ("mean", "median"):
            if not options.is_number(self.impute):
                options.refuse(self, "impute", "'mean', 'median' or a finite number")
            fixed = {"box_cox": "log", "yeo_johnson": None, "quantile_normal": None, "auto": None}
            name, value = fixed.get(self.transform or "", self.transform), float(self.impute)
            outside = name == "logit" and not 0 <= value <= 1
            if outside or not np.isfinite(Transform(name)(np.array([value]))[0]):
                options.refuse(self, "impute", f"a value that {self.transform} can take")
        if self.period is not None and not (options.is_number(self.period) and self.period > 0):
            options.refuse(self, "period", "a positive number, or None")
        if self.clip is not None and not _rises(self._clip_bounds(), 2):
            options.refuse(self, "clip", "a positive number, a pair (low, high), or None")
        if self.scale == "quantile":
            options.check_unset(self, ["transform"], "with scale='quantile', which uses only ranks")
        self._check_bins()

    def _check_bins(self) -> None:
        if self.bins is None:
            return options.check_unset(self, ["binning", "output"], "without bins")
        unused = ["impute", "indicator", "transform", "clip", "period"]
        options.check_unset(self, unused + ["scale"] * bool(self.scale), "with bins")
        if not isinstance(self.bins, tuple):
            return options.check_integer(self, "bins", 2, 2**20)
        options.check_unset(self, ["binning"], "with a list of edges")
        if not self.bins or not _rises(self.bins, len(self.bins)):
            options.refuse(self, "bins", "a count, or a list of rising, finite edges")

    def _clip_bounds(self) -> Any:
        if self.clip is None:
            return -math.inf, math.inf
        return (-self.clip, self.clip) if options.is_number(self.clip) else self.clip

    def stage(self) -> type[Stage[Any]]:
        return NumberStage if self.bins is None else BinnedStage


def _rises(values: Any, count: int) -> bool:
    numbers = isinstance(values, tuple) and all(map(options.is_number, values))
    return numbers and len(values) == count and all(a < b for a, b in pairwise(values))


@dataclass(frozen=True)
class NumberSummary:
    moments: Moments
    histograms: Histograms

    def merge(self, other: "NumberSummary") -> "NumberSummary":
        histograms = self.histograms.merge(other.histograms)
        return NumberSummary(self.moments.merge(other.moments), histograms)


class NumberStage(Stage[NumericalFeature]):
    """A transform that is learned takes a pass of its own, and ``partial_fit`` keeps it."""

    def __init__(self, features: Mapping[str, NumericalFeature], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.NUMBER)]
        self._index = {name: index for index, name in enumerate(features)}
        self._width = sum(len(self._columns(name)) for name in features)
        names = [feature.transform for feature in features.values()]
        self._choosing = any(name in _LEARNED_TRANSFORMS for name in names)
        self._reasons = [""] * len(features)
        self._summary: NumberSummary | None = None
        self._transforms = [
            Transform(None if name in ("quantile_normal", "auto") else name) for name in names
        ]
        self._set_plans([(NumberPlan(), transform.knots) for transform in self._transforms])

    def _columns(self, name: str) -> tuple[str, ...]:
        feature = self.features[name]
        added = ["sin", "cos"] * bool(feature.period) + ["missing"] * feature.indicator
        return name, *(f"{name}.{part}" for part in added)

    def _set_plans(self, columns: list[tuple[NumberPlan, Floats]]) -> None:
        plans, first = [], 0
        for (plan, knots), transform in zip(columns, self._transforms, strict=True):
            code, power = TRANSFORMS.index(transform.name), transform.power
            plans.append(
                plan._replace(transform=code, power=power, first_knot=first, knots=len(knots))
            )
            first += len(knots)
        self.plan = plan_tensor(plans)
        self.knots = torch.from_numpy(np.concatenate([knots for _, knots in columns]))

    def _planned(self, name: str) -> tuple[NumberPlan, Floats]:
        plan = NumberPlan(*self.plan[self._index[name]].tolist())
        return plan, self.knots.numpy()[int(plan.first_knot) :][: int(plan.knots)]

    def summarize(self, *tensors: Tensor) -> NumberSummary:
        (values,) = tensors
        rows = moments(values, self.plan, self.knots).numpy()
        return NumberSummary(Moments.from_rows(rows), Histograms.of(values))

    def absorb(self, statistic: NumberSummary) -> bool:
        if self._choosing:
            self._choose(statistic.histograms)
            return True
        self._summary = statistic if self._summary is None else self._summary.merge(statistic)
        self._set_plans([self._fit_column(name, self._summary) for name in self.features])
        return False

    def _choose(self, histograms: Histograms) -> None:
        for index, feature in enumerate(self.features.values()):
            name, histogram = feature.transform, histograms.columns[index]
            if name == "auto":
                found = diagnose(histogram)
                name, self._reasons[index] = found.transform, found.reason
            self._transforms[index] = Transform.fitted(name, histogram)
        self._set_plans([(NumberPlan(), transform.knots) for transform in self._transforms])
        self._choosing = False

    def _fit_column(self, name: str, summary: NumberSummary) -> tuple[NumberPlan, Floats]:
        feature, index = self.features[name], self._index[name]
        transform, histogram = self._transforms[index], summary.histograms.columns[index]
        count, raw_mean, mean, m2, low, high = summary.moments.column(index)
        if count == 0:
            warnings.warn(f"Feature {name!r} has no values to fit on.", stacklevel=2)
        ranked = feature.scale in ("robust", "quantile") or transform.name == "quantile_normal"
        if (ranked or feature.impute == "median") and (doubt := histogram.doubt()):
            warnings.warn(f"Feature {name!r}: {doubt}", stacklevel=2)
        center, divisor = 0.0, 1.0
        if feature.scale == "standard":
            center, divisor = mean, math.sqrt(m2 / count) if low < high else 1.0
        elif feature.scale == "minmax":
            center, divisor = low, high - low
        elif feature.scale == "robust":
            first, center, third = histogram.mapped(transform).quantiles([0.25, 0.5, 0.75])
            divisor = third - first
        impute = feature.impute
        if isinstance(impute, str) and count == 0:
            impute = float(transform.inverse(np.zeros(1))[0])
        elif isinstance(impute, str):
            impute = raw_mean if impute == "mean" else float(histogram.quantiles([0.5])[0])
        if not all(map(math.isfinite, (impute, center, divisor))):
            raise DataError(
                f"Feature {name!r} has values from {histogram.low[0]:.3g} to "
                f"{histogram.high[-1]:.3g}, too large for float64 statistics. Remove them, or use "
                "transform='log1p'."
            )
        clip_low, clip_high = feature._clip_bounds()
        plan = NumberPlan(
            impute=impute,
            center=center,
            divisor=divisor or 1.0,
            low=clip_low,
            high=clip_high,
            period=feature.period or 0,
            indicator=feature.indicator,
        )
        return plan, quantile_knots(histogram) if feature.scale == "quantile" else transform.knots

    def histogram(self, name: str) -> Histogram:
        """The raw values that the feature was fitted on."""
        assert self._summary is not None
        return self._summary.histograms.columns[self._index[name]]

    def outputs(self) -> list[Output]:
        outputs = []
        for name, feature in self.features.items():
            plan, quantiles = self._planned(name)
            cuts = self.histogram(name).spread_knots(_MOST_KNOTS)
            if feature.scale == "quantile":
                cuts = rank(cuts, quantiles)
            cuts = (self._transforms[self._index[name]](cuts) - plan.center) / plan.divisor
            cuts = np.clip(cuts, max(plan.low, -3e38), min(plan.high, 3e38)).astype(np.float32)
            columns = self._columns(name)
            outputs.append(
                Output(
                    name=name,
                    kind="dense",
                    width=len(columns),
                    columns=columns,
                    knots=(tuple(np.unique(cuts).tolist()), *[()] * (len(columns) - 1)),
                    scaling=((plan.center, plan.divisor), *[(0.0, 1.0)] * (len(columns) - 1)),
                )
            )
        return outputs

    def transform(self, *tensors: Tensor) -> Parts:
        return Parts(transform_numbers(tensors[0], self.plan, self.knots, self._width))

    def steps(self) -> dict[str, Step]:
        return {
            column.feature: Step(Kernel.NUMBER, [column], (plan, self.knots))
            for column, plan in zip(self.inputs[0].columns, self.plan, strict=True)
        }

    def state(self) -> dict[str, Any]:
        assert self._summary is not None
        return {
            "plan": self.plan,
            "knots": self.knots,
            "moments": torch.from_numpy(self._summary.moments.to_rows()),
            "reasons": self._reasons,
            **histogram_state(self._summary.histograms),
        }

    def restore(self, state: State) -> None:
        count = len(self.features)
        self.plan = state.tensor("plan", torch.float64, count, len(NumberPlan()), finite=False)
        self.knots = state.tensor("knots", torch.float64, None)
        state.require(not self.plan.isnan().any(), "plan")
        # The operator checks the plan's codes, bounds and width.
        self.transform(self.plan.new_empty((count, 0)))
        rows = state.tensor("moments", torch.float64, count, 6, finite=False).numpy()
        state.require(not (rows[:, [0, 3]] < 0).any(), "moments")
        self._summary = NumberSummary(Moments.from_rows(rows), state.histograms(count))
        self._reasons = state.values("reasons", str, count)
        self._transforms = []
        for name in self.features:
            plan, knots = self._planned(name)
            state.require(plan.divisor > 0 and math.isfinite(plan.impute + plan.center), "plan")
            self._transforms.append(Transform(TRANSFORMS[int(plan.transform)], plan.power, knots))
        self._choosing = False

    def invert(self, name: str, output: Tensor) -> list[Any]:
        feature, (plan, knots) = self.features[name], self._planned(name)
        columns = output.double().numpy()
        values = columns[:, 0] * plan.divisor + plan.center
        if feature.scale == "quantile":
            values = unrank(values, knots)
        values = self._transforms[self._index[name]].inverse(values)
        return np.where(feature.indicator & (columns[:, -1] > 0.5), None, values).tolist()  # type: ignore[call-overload]

    def describe(self, name: str) -> dict[str, Any]:
        assert self._summary is not None
        index, histogram = self._index[name], self.histogram(name)
        transform, (plan, _) = self._transforms[index], self._planned(name)
        low, median, high = histogram.quantiles([0, 0.5, 1]).tolist()
        facts = {
            "rows": self._summary.histograms.rows,
            "missing": self._summary.histograms.rows - histogram.count,
            "min": low,
            "median": median,
            "mean": float(self._summary.moments.raw_mean[index]),
            "max": high,
            "rank_error": histogram.rank_error,
            "distribution": diagnose(histogram).distribution,
            "impute": plan.impute,
            "transform": transform.name,
            "center": plan.center,
            "spread": plan.divisor,
        }
        if transform.name in ("box_cox", "yeo_johnson"):
            facts["power"] = transform.power
        return facts | ({"reason": self._reasons[index]} if self._reasons[index] else {})
