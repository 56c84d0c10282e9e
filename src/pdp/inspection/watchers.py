"""Measures new data the way each fitted feature sees it, one feature at a time."""

import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pdp.errors import DataError
from pdp.features.keys import key_array, offsets_of
from pdp.inference import dates
from pdp.inspection import charts
from pdp.inspection.baselines import Baseline, FittedKeys
from pdp.inspection.charts import Chart, Top, number, percent
from pdp.packing.inputs import Form
from pdp.pipeline.runner import Runner
from pdp.sources.dataset import Chunk
from pdp.stats.histogram import Histogram, Histograms
from pdp.stats.moments import Floats

# Only the commonest values are compared singly, because the share of a rare one is mostly noise.
_MOST_COMPARED = 50
_LISTS = (Form.TEXT_LIST, Form.NUMBER_LIST)


@dataclass
class Comparison:
    """The measurements of one feature on the new data, and on the fitted data.

    Attributes:
        present: The rows that hold a value.
        values: How many values ``unknown`` is a share of.
        expected_unknown: The share that new data of the fitted kind would give.
        noise: The shift that chance alone may give.
        unknown_text: Ends a sentence about the unknown values.
        shift_text: Describes the shift.
        failure: Why a transform of this data would fail.
    """

    present: int | None = None
    fitted_missing: float | None = None
    values: int = 0
    fitted_values: int = 0
    unknown: float | None = None
    fitted_unknown: float | None = None
    expected_unknown: float = 0.0
    shift: float | None = None
    noise: float = 0.0
    unknown_text: str = ""
    shift_text: str = ""
    failure: str = ""
    chart: Chart = None


class Watcher:
    """Counts the rows in which a feature's first column holds a value.

    Attributes:
        failure: Why the feature cannot read the data. Nothing is measured then.
    """

    def __init__(self, baseline: Baseline) -> None:
        self.name, self.failure = baseline.name, ""
        self._baseline, self._facts = baseline, baseline.statistics
        self._form = baseline.inputs[0].form
        self._runner = Runner([(self._add, baseline.inputs)])
        self.columns = self._runner.packer.required
        self._present = 0

    def add_chunk(self, chunk: Chunk) -> None:
        if self.failure:
            return
        try:
            self._runner(self._runner.packer.pack(chunk), chunk)
        except DataError as error:
            self.failure = f"A transform would fail. {error}"

    def _add(self, *tensors: Tensor) -> None:
        if self._form == Form.TEXT:
            self._present += int((tensors[1][0].numpy() >= 0).sum())
        else:
            first = tensors[0][0].numpy()
            self._present += int((first > 0 if self._form in _LISTS else np.isfinite(first)).sum())

    def comparison(self, fitted_rows: int) -> Comparison:
        rows = self._baseline.rows
        known = rows and "missing" in self._facts
        return Comparison(self._present, self._facts["missing"] / rows if known else None)


def _share_up_to(histogram: Histogram, points: Floats) -> Floats:
    """The share of the values that are at most each point."""
    ends = np.cumsum(histogram.counts)
    at = np.maximum(np.searchsorted(histogram.low, points, side="right") - 1, 0)
    low, high = histogram.low[at], histogram.high[at]
    with np.errstate(all="ignore"):
        above = np.nan_to_num((high - points) / (high - low)).clip(0, 1)
    return np.where(points < low, 0, ends[at] - above * histogram.counts[at]) / ends[-1]


class NumberWatcher(Watcher):
    """Compares numbers with the fitted histogram, where the feature kept one."""

    def __init__(self, baseline: Baseline) -> None:
        super().__init__(baseline)
        self._fitted = baseline.histogram
        self._seen = Histogram(np.empty(0), np.empty(0), np.empty(0))
        self._outside = 0

    def _add(self, *tensors: Tensor) -> None:
        values = tensors[0][:1]
        self._seen = self._seen.merge(Histograms.of(values).columns[0])
        self._present = self._seen.count
        if self._fitted is not None and self._fitted.count:
            low, high = self._fitted.quantiles([0, 1])
            # Allow for the difference between a float32 and the same value read from text.
            low, high = low - abs(low) * 1e-7, high + abs(high) * 1e-7
            finite = values.numpy()[np.isfinite(values.numpy())]
            self._outside += int(((finite < low) | (finite > high)).sum())

    def comparison(self, fitted_rows: int) -> Comparison:
        now, before = self._seen, self._fitted
        seen = replace(super().comparison(fitted_rows), chart=charts.bars(now, before))
        if before is None or not before.count or not now.count:
            return seen
        points = np.concatenate([now.high, before.high])
        points = points + np.abs(points) * 1e-7 * (points != np.rint(points))
        low, middle, high = map(number, before.quantiles([0, 0.5, 1]))
        return replace(
            seen,
            values=now.count,
            fitted_values=before.count,
            unknown=self._outside / now.count,
            fitted_unknown=0.0,
            expected_unknown=2 / (before.count + 1),
            shift=float(np.abs(_share_up_to(now, points) - _share_up_to(before, points)).max()),
            noise=2 * math.sqrt(1 / now.count + 1 / before.count),
            unknown_text=f"lie outside the fitted range, {low} to {high}",
            shift_text=f"the median was {middle} and is {number(now.quantiles([0.5])[0])}",
        )


class DateWatcher(NumberWatcher):
    """A fit keeps only the years of dates, so there is no shift."""

    def _add(self, *tensors: Tensor) -> None:
        data, lengths = tensors
        super()._add(dates.days(data, lengths, self._facts["format"])[None])
        if self._baseline.date_errors == "raise":
            dates.days(data, lengths, self._facts["format"], strict=True)

    def comparison(self, fitted_rows: int) -> Comparison:
        now, count = self._seen, self._facts["dates"]
        seen = Comparison(now.count, 1 - count / fitted_rows if fitted_rows else None)
        seen.chart = charts.bars(now, spell=charts.day)
        if not count or not now.count:
            return seen
        first, last = self._facts["first_year"], self._facts["last_year"]
        years = np.floor(now.middles).astype("datetime64[D]").astype("datetime64[Y]").astype(int)
        outside = now.counts[(years + 1970 < first) | (years + 1970 > last)].sum()
        seen.values, seen.fitted_values = now.count, count
        seen.unknown, seen.fitted_unknown = float(outside / now.count), 0.0
        seen.unknown_text = f"lie outside the fitted years, {first} to {last}"
        return seen


class KeyWatcher(Watcher):
    """Counts values by their place in a fitted vocabulary."""

    def __init__(self, baseline: Baseline, fitted: FittedKeys) -> None:
        super().__init__(baseline)
        self._fitted = fitted
        self._counts = np.zeros(len(fitted.counts))
        self._unknown = 0
        self._examples: dict[bytes, int] = {}

    def _add(self, *tensors: Tensor) -> None:
        super()._add(*tensors)
        keys = self._fitted.count(*tensors)
        places = self._fitted.find(keys.data, keys.lengths).numpy()
        counts, known = keys.counts.numpy(), places >= 0
        np.add.at(self._counts, places[known], counts[known])
        self._unknown += int(counts[~known].sum())
        texts = key_array(keys.data, offsets_of(keys.lengths))
        for at in np.argsort(np.where(known, 0, -counts), kind="stable")[:3]:
            if not known[at]:
                key = texts[at].as_py()[:60]
                self._examples[key] = self._examples.get(key, 0) + int(counts[at])
        self._examples = dict(sorted(self._examples.items(), key=lambda item: -item[1])[:20])

    def comparison(self, fitted_rows: int) -> Comparison:
        seen, fitted = super().comparison(fitted_rows), self._fitted
        seen.values = int(self._counts.sum()) + self._unknown
        if not seen.values:
            return seen
        seen.unknown = self._unknown / seen.values
        examples = ", ".join(repr(key.decode(errors="replace")) for key in [*self._examples][:3])
        seen.unknown_text = f"are not in the vocabulary, such as {examples}"
        seen.fitted_values = total = fitted.present
        if self._unknown and fitted.closed:
            seen.failure = f"A transform would fail on classes that were not fitted: {examples}."
        if total:
            unknown = total - int(fitted.counts.sum())
            seen.fitted_unknown = unknown / total
            # The Good-Turing estimate: unseen values are as frequent as the rarest known ones.
            rarest = fitted.min_count * int(np.sum(fitted.counts == fitted.min_count))
            seen.expected_unknown = (unknown + rarest) / total
        self._add_shift(seen, None if fitted.shared or not total else fitted.counts / total)
        return seen

    def _add_shift(self, seen: Comparison, before: Floats | None) -> None:
        now, keys = self._counts / seen.values, self._fitted.keys
        weight = now if before is None else np.maximum(now, before)
        top = np.argsort(-weight, kind="stable")[:_MOST_COMPARED]
        values = [key.decode(errors="replace") for key in keys.take(top).to_pylist()]
        shown = top[weight[top] > 0][: charts.MOST_VALUES]
        old = None if before is None else before[shown].tolist()
        seen.chart = Top(values[: len(shown)], now[shown].tolist(), old)
        if before is None or not len(top):
            return
        now, before = (np.append(own[top], max(1 - own[top].sum(), 0)) for own in (now, before))
        seen.shift = float(np.abs(now - before).sum() / 2)
        spread = np.sqrt((now + before) / 2 * (1 / seen.values + 1 / seen.fitted_values))
        seen.noise = float(0.4 * spread.sum() + 1.2 * np.linalg.norm(spread))
        at = int(np.abs(now - before)[:-1].argmax())
        seen.shift_text = f"{values[at]!r:.60} was {percent(before[at])} and is {percent(now[at])}"


def watcher_for(baseline: Baseline) -> Watcher:
    if baseline.keys is not None:
        return KeyWatcher(baseline, baseline.keys)
    if baseline.date_errors is not None:
        return DateWatcher(baseline)
    numeric = baseline.inputs[0].form in (Form.NUMBER, Form.EXACT)
    return NumberWatcher(baseline) if numeric else Watcher(baseline)
