"""Lowers the time series that share an order to one window.

Scales come from the raw values, so a fit takes its chunks in any order.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pdp.analyzers.autocorrelation import strongest
from pdp.analyzers.histogram import FindHistogram, Histogram
from pdp.analyzers.moments import FindMoments, Moments
from pdp.errors import DataError
from pdp.features.options import as_tuple
from pdp.features.scope import Lowered, Place, Scope
from pdp.features.series.durations import MOST_ROWS, duration_text, length, to_length
from pdp.features.series.order import ExamineTimes, Order, SampleRuns
from pdp.features.series.plan import Scales, Series, SeriesOptions
from pdp.features.series.window import Window
from pdp.program import steps
from pdp.program.layout import Form
from pdp.program.nodes import Call, Node

_MOST_TRIED_LAGS = 10_000


def lower_order(
    scope: Scope, order: Order, features: Mapping[str, SeriesOptions]
) -> dict[str, Lowered]:
    """``scope`` is that of the first feature."""
    place, scopes = Place(slot=order), {name: scope.of(name) for name in features}
    columns = [
        scope.column(name, verbatim=True) for name in (*as_tuple(order.sort_by), *order.group_by)
    ]
    scope.pack(Form.TEXT, columns, place)
    texts = [steps.read(Form.TEXT, column) for column in columns]
    values = {
        name: own.read(Form.NUMBER, place=place._replace(rank=1)) for name, own in scopes.items()
    }
    moments = {n: own.analyze("moments", FindMoments(values[n])) for n, own in scopes.items()}
    seen = {n: own.analyze("histogram", FindHistogram(values[n])) for n, own in scopes.items()}
    if order.sort_by is not None:
        order = _settled(scope, order, texts, any(feature.timed for feature in features.values()))
    runs = {
        name: scopes[name].analyze("runs", SampleRuns(texts, values[name], order), saved=False)
        for name, feature in features.items()
        if feature.lags == "auto" and not scopes[name].decided("lags")
    }
    series = []
    for name, feature in features.items():
        lags = list(feature.given_lags())
        if feature.lags == "auto":
            decided = scopes[name].decide(
                "lags", partial(_pick_lags, name, feature, runs.get(name))
            )
            lags = decided.value("lags", list)
            decided.require(0 < len(lags) < MOST_ROWS and all(map(to_length, lags)), "lags")
        if not seen[name].result.count:
            scope.warn(f"Feature {name!r} has no values to fit on.")
        series.append(
            Series(
                name, feature, lags, _scales(name, feature, moments[name].result, seen[name].result)
            )
        )

    read = [*texts, *values.values()]
    window = Window(order, series, [node.options["column"].name for node in read], read[0].subject)
    arguments = [(Form.TEXT, texts), (Form.NUMBER, list(values.values()))]
    call, lowered, ends = Call(window, arguments, scope.name, 2, reads_other_rows=True), {}, [0, 0]
    for own, output in zip(series, window.outputs, strict=True):
        matrix, per_step = int(output.kind == "tensor"), 1 + own.feature.indicator
        lowered[own.name] = Lowered(
            output=output,
            nodes=[steps.returned(call, "matrix", matrix, ends[matrix], output.width)],
            shape=(output.width // per_step, per_step),
            facts=partial(_facts, own, seen[own.name].result, order),
            histogram=seen[own.name].result,
        )
        ends[matrix] += output.width
    return lowered


def _settled(scope: Scope, order: Order, texts: Sequence[Node], timed: bool) -> Order:
    """Returns the order with the format of its times."""
    declared, decided = order.format, scope.decided("times")
    known = order._replace(format=decided.value("format", str)) if decided else order
    found = scope.analyze("times", ExamineTimes(texts, known, timed), saved=False)
    who = f"Feature {scope.name!r} is sorted by {order.sort_by!r}, which"
    if declared is None:
        decided = scope.decide("times", lambda: {"format": found.result.settle(who, timed)[0]})
        decided.require(decided.value("format", str), "format")
        order = order._replace(format=decided.value("format", str))
    if found.known and found.known.survey and found.known.settle(who, timed)[1]:
        # Reading in the settled format names the first bad row.
        scope.analyze("check", ExamineTimes(texts, order, timed), saved=False)
    if found.known and found.known.tied:
        scope.warn(
            f"Feature {scope.name!r}: some rows have the same entity and {order.sort_by!r}, and "
            "are taken in input order. Check group_by, or set ties='input_order' or 'raise'."
        )
    return order


def _pick_lags(name: str, feature: SeriesOptions, sample: Any) -> dict[str, Any]:
    runs, (most, timed) = sample.result, length(feature.max_lag)
    step = runs.usual_step() if timed else None
    most = min(most, len(runs.times) - 1) if not timed else most // step if step else 0
    if not 1 <= most <= _MOST_TRIED_LAGS:
        apart = f" that are mostly {duration_text(step)} apart" if step else ""
        raise DataError(
            f"Feature {name!r}: max_lag={feature.max_lag!r} leaves {max(most, 0):,} lags to "
            f"try in {len(runs.times):,} rows{apart}, and lags='auto' tries 1 to "
            f"{_MOST_TRIED_LAGS:,}. Change max_lag, or list the lags."
        )
    lags = strongest(runs.autocorrelation(0, most, step), feature.lag_count, feature.lag_threshold)
    return {"lags": [duration_text(lag * step) if step else lag for lag in lags]}


def _scales(name: str, feature: SeriesOptions, moments: Moments, histogram: Histogram) -> Scales:
    mean, deviation, low, high = moments.mean, moments.std, moments.low, moments.high
    first, median, third = histogram.quantiles([0.25, 0.5, 0.75]).tolist()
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
    return Scales(center, spread if spread > 1e-150 else 1.0, stand_in, size)


def _facts(series: Series, histogram: Histogram, order: Order) -> dict[str, Any]:
    return {
        "rows": histogram.rows,
        "missing": histogram.rows - histogram.count,
        "lags": list(series.lags),
        "format": order.format,
        "impute": series.scales.stand_in,
        "center": series.scales.center,
        "spread": series.scales.spread,
    }
