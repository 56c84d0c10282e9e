"""Measures new data the way each fitted feature sees it, one feature at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pdp.analyzers.base import Floats
from pdp.analyzers.counts import Counted, key_counts
from pdp.analyzers.histogram import Histogram
from pdp.analyzers.vocabulary import Vocabulary
from pdp.backends.cpu import Program
from pdp.backends.packing import Packer
from pdp.errors import DataError
from pdp.inspection import charts
from pdp.inspection.baselines import Baseline
from pdp.inspection.charts import Chart, TopValues, number, percent
from pdp.program import nodes, steps
from pdp.program.layout import Form
from pdp.program.nodes import Node, Result
from pdp.sources.dataset import Chunk

# Only the commonest values are compared singly, because the share of a rare one is mostly noise.
_MOST_COMPARED = 50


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

    def __init__(self, baseline: Baseline, results: Sequence[Result] = ()) -> None:
        self.name, self.failure = baseline.name, ""
        self._baseline, self._facts = baseline, baseline.statistics
        self.columns = Packer(baseline.blocks).required
        first, *others = (steps.read(block.form, block.columns[0]) for block in baseline.blocks)
        missing = nodes.rows([steps.is_missing(first)], torch.bool)
        counts = nodes.lists([first], "counts")[0] if baseline.blocks[0].form.is_list else missing
        self._program = Program([counts, *results, *map(nodes.only_checked, others)])
        self._present = 0

    def add_chunk(self, chunk: Chunk) -> None:
        if self.failure:
            return
        try:
            first, *arrays = (tensor.numpy() for tensor in self._program(chunk))
        except DataError as error:
            self.failure = f"A transform would fail. {error}"
        else:
            self._present += int(np.count_nonzero(~first if first.dtype == bool else first))
            self._add(*arrays)

    def _add(self, *arrays: NDArray[Any]) -> None:
        """Takes in the arrays of the ``results`` that it was made with."""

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

    def __init__(self, baseline: Baseline, numbers: Node) -> None:
        super().__init__(baseline, [nodes.rows([numbers], torch.float64, ())])
        self._fitted, self._seen = baseline.lowered.histogram, Histogram()
        self._outside = 0

    def _add(self, *arrays: NDArray[Any]) -> None:
        (values,) = arrays
        self._seen = self._seen.merge(Histogram.of(values))
        self._present = self._seen.count
        if self._fitted is not None and self._fitted.count:
            low, high = self._fitted.quantiles([0, 1])
            # Allow for the difference between a float32 and the same value read from text.
            low, high = low - abs(low) * 1e-7, high + abs(high) * 1e-7
            finite = values[np.isfinite(values)]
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
    """Compares dates with the fitted years. A fit keeps no histogram to measure a shift by."""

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

    def __init__(self, baseline: Baseline, keys: Node, fitted: Vocabulary) -> None:
        super().__init__(baseline, [key_counts(keys)])
        self._fitted = fitted
        self._counts = np.zeros(len(fitted.counts))
        self._unknown = 0
        self._examples: dict[bytes, int] = {}

    def _add(self, *arrays: NDArray[Any]) -> None:
        keys = Counted(*arrays[:3])
        places = self._fitted.indexes(keys.data, keys.lengths)
        counts, known = keys.counts, places >= 0
        np.add.at(self._counts, places[known], counts[known])
        self._unknown += int(counts[~known].sum())
        texts = keys.keys()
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
        if self._unknown and not fitted.rule.oov_buckets:
            seen.failure = f"A transform would fail on classes that were not fitted: {examples}."
        if total:
            unknown = total - int(fitted.counts.sum())
            seen.fitted_unknown = unknown / total
            # The Good-Turing estimate: unseen values are as frequent as the rarest known ones.
            rarest = fitted.rule.min_count * int(np.sum(fitted.counts == fitted.rule.min_count))
            seen.expected_unknown = (unknown + rarest) / total
        self._add_shift(seen, None if self._baseline.shared or not total else fitted.counts / total)
        return seen

    def _add_shift(self, seen: Comparison, before: Floats | None) -> None:
        now, keys = self._counts / seen.values, self._fitted.keys()
        weight = now if before is None else np.maximum(now, before)
        top = np.argsort(-weight, kind="stable")[:_MOST_COMPARED]
        values = [key.decode(errors="replace") for key in keys.take(top).to_pylist()]
        shown = top[weight[top] > 0][: charts.MOST_VALUES]
        old = None if before is None else before[shown].tolist()
        seen.chart = TopValues(values[: len(shown)], now[shown].tolist(), old)
        if before is None or not len(top):
            return
        now, before = (np.append(own[top], max(1 - own[top].sum(), 0)) for own in (now, before))
        seen.shift = float(np.abs(now - before).sum() / 2)
        spread = np.sqrt((now + before) / 2 * (1 / seen.values + 1 / seen.fitted_values))
        seen.noise = float(0.4 * spread.sum() + 1.2 * np.linalg.norm(spread))
        at = int(np.abs(now - before)[:-1].argmax())
        seen.shift_text = f"{values[at]!r:.60} was {percent(before[at])} and is {percent(now[at])}"


def watcher_for(baseline: Baseline) -> Watcher:
    lowered, block = baseline.lowered, baseline.blocks[0]
    if lowered.keys is not None and lowered.vocabulary is not None:
        return KeyWatcher(baseline, lowered.keys, lowered.vocabulary)
    if lowered.time is not None:
        return DateWatcher(baseline, steps.time_part("timestamp", lowered.time))
    if block.form in (Form.NUMBER, Form.EXACT):
        return NumberWatcher(baseline, steps.read(Form.NUMBER, block.columns[0]))
    return Watcher(baseline)
