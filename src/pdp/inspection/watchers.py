"""Measures new data the way each fitted feature sees it, one feature at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from pdp.errors import DataError, suggest
from pdp.features.base import Context, Stage
from pdp.features.keys import key_array, offsets_of
from pdp.features.lookup import LookupFeature
from pdp.features.vocabulary import Vocabularies
from pdp.inference import dates
from pdp.inspection import charts
from pdp.inspection.charts import Chart, Top, number, percent
from pdp.ops.vocabulary import Counted
from pdp.packing.inputs import Form, Input
from pdp.pipeline import Pipeline
from pdp.pipeline.runner import Runner
from pdp.sources.dataset import Chunk, Dataset
from pdp.stats.counts import KeyCounts
from pdp.stats.histogram import Histogram, Histograms
from pdp.stats.moments import Floats

# Rarer values are compared as one, since each alone is mostly noise.
_MOST_COMPARED = 50
_LISTS = (Form.TEXT_LIST, Form.NUMBER_LIST)


@dataclass
class Reading:
    """What a watcher saw, beside what the fit saw.

    Attributes:
        present: The rows that hold a value.
        values: How many values ``unknown`` is a share of.
        expected_unknown: The share that new data of the fitted kind would give.
        noise: The shift that chance alone may give.
        strangers: What to say of the unknown values.
        movement: What to say of the shift.
        fault: Why a transform of this data would fail.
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
    strangers: str = ""
    movement: str = ""
    fault: str = ""
    chart: Chart = None


class Watcher:
    """Counts the rows in which a feature's first column holds a value.

    Attributes:
        failure: Why the feature cannot read the data. Nothing is measured then.
    """

    def __init__(self, name: str, stage: Stage[Any], inputs: Sequence[Input]) -> None:
        self.name, self.failure = name, ""
        self._stage, self._facts = stage, stage.describe(name)
        self._form = inputs[0].form
        self._runner = Runner([(self._take, inputs)])
        self.columns = self._runner.packer.required
        self._present = 0

    def see(self, chunk: Chunk) -> None:
        if self.failure or not len(chunk.table):
            return
        try:
            self._runner(self._runner.packer.pack(chunk), chunk)
        except DataError as error:
            self.failure = f"A transform would fail. {error}"

    def _take(self, *tensors: Tensor) -> None:
        if self._form == Form.TEXT:
            self._present += int((tensors[1][0] >= 0).sum())
        else:
            first = tensors[0][0]
            self._present += int((first > 0 if self._form in _LISTS else first.isfinite()).sum())

    def reading(self, fitted_rows: int) -> Reading:
        rows = self._facts.get("rows", self._facts.get("cells") if self._form == Form.TEXT else 0)
        known = rows and "missing" in self._facts
        return Reading(self._present, self._facts["missing"] / rows if known else None)


def _below(histogram: Histogram, points: Floats) -> Floats:
    """The share of the values that are at most each point."""
    ends = np.cumsum(histogram.counts)
    at = np.maximum(np.searchsorted(histogram.low, points, side="right") - 1, 0)
    low, high = histogram.low[at], histogram.high[at]
    with np.errstate(all="ignore"):
        above = np.nan_to_num((high - points) / (high - low)).clip(0, 1)
    return np.where(points < low, 0, ends[at] - above * histogram.counts[at]) / ends[-1]


class NumberWatcher(Watcher):
    def __init__(self, name: str, stage: Stage[Any], inputs: Sequence[Input]) -> None:
        super().__init__(name, stage, inputs)
        self._fitted = stage.histogram(name)
        self._seen = Histogram(np.empty(0), np.empty(0), np.empty(0))
        self._outside = 0

    def _take(self, *tensors: Tensor) -> None:
        values = tensors[0][:1]
        self._seen = self._seen.merge(Histograms.of(values).columns[0])
        self._present = self._seen.count
        if self._fitted is not None and self._fitted.count:
            low, high = self._fitted.quantiles([0, 1])
            # The same value differs this much between a float32 and its text.
            low, high = low - abs(low) * 1e-7, high + abs(high) * 1e-7
            self._outside += int((((values < low) | (values > high)) & values.isfinite()).sum())

    def reading(self, fitted_rows: int) -> Reading:
        now, before = self._seen, self._fitted
        seen = replace(super().reading(fitted_rows), chart=charts.bars(now, before))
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
            shift=float(np.abs(_below(now, points) - _below(before, points)).max()),
            noise=2 * math.sqrt(1 / now.count + 1 / before.count),
            strangers=f"lie outside the fitted range, {low} to {high}",
            movement=f"the median was {middle} and is {number(now.quantiles([0.5])[0])}",
        )


class DateWatcher(NumberWatcher):
    """A fit keeps only the years of dates, so there is no shift."""

    def _take(self, *tensors: Tensor) -> None:
        data, lengths = tensors
        super()._take(dates.days(data, lengths, self._facts["format"])[None])
        if self._stage.features[self.name].errors == "raise":
            dates.days(data, lengths, self._facts["format"], strict=True)

    def reading(self, fitted_rows: int) -> Reading:
        now, count = self._seen, self._facts["dates"]
        seen = Reading(now.count, 1 - count / fitted_rows if fitted_rows else None)
        seen.chart = charts.bars(now, spell=charts.day)
        if not count or not now.count:
            return seen
        first, last = self._facts["first_year"], self._facts["last_year"]
        years = np.floor(now.middles).astype("datetime64[D]").astype("datetime64[Y]").astype(int)
        outside = now.counts[(years + 1970 < first) | (years + 1970 > last)].sum()
        seen.values, seen.fitted_values = now.count, count
        seen.unknown, seen.fitted_unknown = float(outside / now.count), 0.0
        seen.strangers = f"lie outside the fitted years, {first} to {last}"
        return seen


class KeyWatcher(Watcher):
    """Counts values by their place in a fitted vocabulary."""

    def __init__(self, name: str, stage: Stage[Any], inputs: Sequence[Input]) -> None:
        super().__init__(name, stage, inputs)
        self._vocabularies: Vocabularies = stage.vocabularies  # type: ignore[attr-defined]
        tables = {n: getattr(f, "shared", None) or n for n, f in stage.features.items()}
        self._table = list(dict.fromkeys(tables.values())).index(tables[name])
        self._pooled = list(tables.values()).count(tables[name]) > 1
        self._fitted = self._vocabularies.counts(self._table).numpy()
        self._counts = np.zeros(len(self._fitted))
        self._unknown = 0
        self._examples: dict[bytes, int] = {}

    def _take(self, *tensors: Tensor) -> None:
        super()._take(*tensors)
        self._count(KeyCounts.of_packed(tensors, [0], 1).totals()[0])

    def _count(self, keys: Counted) -> None:
        places = self._vocabularies.indexes(self._table, keys.data, keys.lengths).numpy()
        counts, known = keys.counts.numpy(), places >= 0
        np.add.at(self._counts, places[known], counts[known])
        self._unknown += int(counts[~known].sum())
        texts = key_array(keys.data, offsets_of(keys.lengths))
        for at in np.argsort(np.where(known, 0, -counts), kind="stable")[:3]:
            if not known[at]:
                key = texts[at].as_py()[:60]
                self._examples[key] = self._examples.get(key, 0) + int(counts[at])
        self._examples = dict(sorted(self._examples.items(), key=lambda item: -item[1])[:20])

    def reading(self, fitted_rows: int) -> Reading:
        seen, facts = super().reading(fitted_rows), self._vocabularies.describe(self._table)
        seen.values = int(self._counts.sum()) + self._unknown
        if self._pooled:
            seen.fitted_missing = None
        if not seen.values:
            return seen
        seen.unknown = self._unknown / seen.values
        examples = ", ".join(repr(key.decode(errors="replace")) for key in [*self._examples][:3])
        seen.strangers = f"are not in the vocabulary, such as {examples}"
        seen.fitted_values = total = facts.get("cells", 0) - facts.get("missing", 0)
        if self._unknown and self._vocabularies.rules[self._table].oov_buckets == 0:
            seen.fault = f"A transform would fail on classes that were not fitted: {examples}."
        if total:
            seen.fitted_unknown = facts["unknown"] / total
            # Good and Turing: the rarest known values stand for those that were never seen.
            least = self._vocabularies.rules[self._table].min_count
            rarest = least * int(np.sum(self._fitted == least))
            seen.expected_unknown = (facts["unknown"] + rarest) / total
        self._compare(seen, None if self._pooled or not total else self._fitted / total)
        return seen

    def _compare(self, seen: Reading, before: Floats | None) -> None:
        now, keys = self._counts / seen.values, self._vocabularies.keys(self._table)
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
        seen.movement = f"{values[at]!r:.60} was {percent(before[at])} and is {percent(now[at])}"


class TokenWatcher(KeyWatcher):
    """Has the feature's stage cut the text into tokens."""

    def __init__(self, name: str, stage: Stage[Any], alone: Stage[Any]) -> None:
        super().__init__(name, stage, alone.inputs)
        self._alone = alone

    def _take(self, *tensors: Tensor) -> None:
        Watcher._take(self, *tensors)
        self._count(self._alone.summarize(*tensors).tokens.totals()[0])  # type: ignore[attr-defined]


def _watcher(name: str, stage: Stage[Any]) -> Watcher:
    feature = stage.features[name]
    kind = getattr(feature, "kind", "label")
    counted = hasattr(stage, "vocabularies") and not getattr(feature, "hash_buckets", None)
    if kind == "text" and counted:
        alone = {name: replace(feature, vocabulary=None, shared=None)}
        return TokenWatcher(name, stage, feature.stage()(alone, Context(alone, {})))
    reads = [(b.form, c) for b in stage.inputs for c in b.columns]
    own = [Input(form, (c,)) for form, c in reads if c.feature == name or c == feature.source(name)]
    # The column of the values comes before those of an entity or a time.
    own.sort(key=lambda block: block.columns[0].name != feature.source(name).name)
    inputs = own or [Input(Form.TEXT, (feature.source(name),))]
    if kind == "date":
        return DateWatcher(name, stage, [Input(Form.TEXT, (feature.source(name),))])
    if inputs[0].form in (Form.NUMBER, Form.EXACT):
        return NumberWatcher(name, stage, inputs)
    if counted and (kind == "label" or isinstance(feature, LookupFeature)):
        return KeyWatcher(name, stage, inputs[:1])
    return Watcher(name, stage, inputs)


def watchers_of(pipeline: Pipeline, dataset: Dataset) -> list[Watcher]:
    """One for each feature, and for each label that the data has."""
    stages = {name: stage for stage in pipeline.stages for name in stage.features}
    watchers = [_watcher(name, stages[name]) for name in pipeline.features]
    for stage in pipeline.label_stages:
        present = [n for n in stage.features if dataset.has_column(n) and n not in stages]
        watchers += [_watcher(name, stage) for name in present]
    for watcher in watchers:
        for column in watcher.columns:
            if not dataset.has_column(column):
                hint = suggest(column, dataset.column_names)
                watcher.failure = f"A transform would fail: there is no column {column!r}. {hint}"
    return watchers


def fitted_rows(pipeline: Pipeline) -> int:
    """How many rows were fitted, or 0 if no feature counted them."""
    for stage in pipeline.all_stages:
        shares = any(getattr(feature, "shared", None) for feature in stage.features.values())
        for table, (name, feature) in enumerate(stage.features.items()):
            facts = stage.describe(name)
            if getattr(feature, "task", None) == "class":
                return stage.vocabularies.describe(table)["cells"]  # type: ignore[attr-defined]
            single = getattr(feature, "form", None) == Form.TEXT and not shares
            if rows := facts.get("rows") or (single and facts.get("cells")):
                return int(rows)
    return 0
