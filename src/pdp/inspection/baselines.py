"""Collects what a fit kept of each feature's data, for drift to be measured against.

This is the only module of the package that looks inside the stages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from torch import Tensor

from pdp.features.base import Context, Stage
from pdp.features.lookup import LookupFeature
from pdp.inference.distinct import Integers
from pdp.ops.vocabulary import Counted
from pdp.packing.inputs import Form, Input
from pdp.preprocessor import Preprocessor, pipeline_of
from pdp.sources.dataset import Dataset
from pdp.stats.counts import KeyCounts
from pdp.stats.histogram import Histogram


@dataclass(frozen=True, kw_only=True)
class FittedKeys:
    """A fitted vocabulary, and how often the fit saw each key.

    Attributes:
        keys: The bytes of each key.
        counts: How often each occurred.
        cells: How many cells or items the fit saw, missing ones included.
        present: How many of those held a value.
        min_count: The fewest occurrences that earned a key its place.
        closed: Whether any other key is an error.
        shared: Whether the counts include those of other features.
        count: Counts the keys in the feature's packed inputs.
        find: Returns the index of each packed key in ``keys``, or a negative number.
    """

    keys: pa.Array
    counts: Integers
    cells: int
    present: int
    min_count: int
    closed: bool
    shared: bool
    count: Callable[..., Counted]
    find: Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Baseline:
    """What the fit kept of one feature or label.

    Attributes:
        name: The feature or label.
        inputs: What it reads, starting with the column of its values.
        statistics: What ``Preprocessor.statistics`` returns for it.
        histogram: Its fitted numbers, if it keeps them.
        keys: Its vocabulary, if it has one.
        date_errors: For dates, the feature's ``errors`` option.
    """

    name: str
    inputs: Sequence[Input]
    statistics: dict[str, Any]
    histogram: Histogram | None = None
    keys: FittedKeys | None = None
    date_errors: str | None = None

    @property
    def rows(self) -> int:
        """The number of fitted rows, or 0 if this feature did not count them."""
        one_key_per_row = self.inputs[0].form == Form.TEXT and "cells" in self.statistics
        shared = self.keys is not None and self.keys.shared
        cells = self.statistics["cells"] if one_key_per_row and not shared else 0
        return self.statistics.get("rows") or cells


def _count_cells(*packed: Tensor) -> Counted:
    return KeyCounts.of_packed(packed, [0], 1).totals()[0]


def _fitted_keys(name: str, stage: Any, count: Callable[..., Counted]) -> FittedKeys:
    tables = {n: getattr(f, "shared", None) or n for n, f in stage.features.items()}
    table = list(dict.fromkeys(tables.values())).index(tables[name])
    fitted = stage.vocabularies
    facts, rule = fitted.describe(table), fitted.rules[table]
    return FittedKeys(
        keys=fitted.keys(table),
        counts=fitted.counts(table).numpy(),
        cells=facts.get("cells", 0),
        present=facts.get("cells", 0) - facts.get("missing", 0),
        min_count=rule.min_count,
        closed=rule.oov_buckets == 0,
        shared=list(tables.values()).count(tables[name]) > 1,
        count=count,
        find=partial(fitted.indexes, table),
    )


def _baseline(name: str, stage: Stage[Any], statistics: dict[str, Any]) -> Baseline:
    feature, source = stage.features[name], stage.features[name].source(name)
    kind = getattr(feature, "kind", "label")
    has_keys = hasattr(stage, "vocabularies") and not getattr(feature, "hash_buckets", None)
    if kind == "text" and has_keys:
        alone = {name: replace(feature, vocabulary=None, shared=None)}
        tokenizer = feature.stage()(alone, Context(alone, {}))
        keys = _fitted_keys(name, stage, lambda *t: tokenizer.summarize(*t).tokens.totals()[0])
        return Baseline(name, tokenizer.inputs, statistics, keys=keys)
    as_text = [Input(Form.TEXT, (source,))]
    if kind == "date":
        return Baseline(name, as_text, statistics, date_errors=feature.errors)
    reads = [(block.form, column) for block in stage.inputs for column in block.columns]
    own = [Input(form, (c,)) for form, c in reads if c.feature == name or c == source]
    # The column of the values comes before those of an entity or a time.
    inputs = sorted(own, key=lambda block: block.columns[0].name != source.name) or as_text
    if inputs[0].form in (Form.NUMBER, Form.EXACT):
        return Baseline(name, inputs, statistics, stage.histogram(name))
    if has_keys and (kind == "label" or isinstance(feature, LookupFeature)):
        return Baseline(name, inputs[:1], statistics, keys=_fitted_keys(name, stage, _count_cells))
    return Baseline(name, inputs, statistics)


def baselines_of(preprocessor: Preprocessor, dataset: Dataset) -> tuple[list[Baseline], int]:
    """Returns a baseline for each feature, and for each label that the data has.

    The second result is the number of fitted rows, or 0 if nothing counted them.
    """
    pipeline, features = pipeline_of(preprocessor), preprocessor.features
    names = dict.fromkeys([*features, *pipeline.labels])
    found = [_baseline(n, pipeline.stage_of(n), preprocessor.statistics(n)) for n in names]
    classes = [b.keys for b in found if b.name not in features and b.inputs[0].form == Form.TEXT]
    counts = [*(baseline.rows for baseline in found), *(keys.cells for keys in classes if keys)]
    compared = [b for b in found if b.name in features or dataset.has_column(b.name)]
    return compared, next(filter(None, counts), 0)
