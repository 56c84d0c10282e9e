"""Categories as the mean of a label, or as their own counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import OptionError, suggest
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.joint_keys import JointKeys, Several, check_columns
from pdp.features.label import Label
from pdp.features.state import State, prefixed
from pdp.features.target_means import TargetMeans
from pdp.features.vocabulary import Rule
from pdp.ops.cross import FoldPlan, assign_folds
from pdp.ops.faults import after_columns
from pdp.packing.inputs import Column, Form, Input
from pdp.schema import MISSING_ID, Output
from pdp.stats.histogram import Histograms

_MEAN_OPTIONS = ("label", "smoothing", "folds", "fold_column", "seed", "scale")
# Few, so that a model cannot tell the folds of one category apart.
_MOST_KNOTS = 17
_LARGEST = torch.finfo(torch.float32).max


@dataclass(frozen=True, kw_only=True)
class TargetEncodedFeature(Feature, kind="target_encoded"):
    """A category, as the smoothed mean of the label over its rows, or as the number of its rows.

    The mean of ``n`` rows is ``(sum + smoothing * prior) / (n + smoothing)``, where the prior is
    the mean of all rows. A new category gets the prior, and a missing value is a category.

    Training rows, as ``fit_transform`` and a ``Loader`` give them, are encoded from the other
    folds alone. Any other row is encoded from all folds, and needs no label.

    Attributes:
        columns: Two or more names, as in ``CrossFeature``, whose combination is the category.
        output: ``"mean"``, which has a column per class if there are more than two; or, without
            a label or folds, ``"count"``, ``"log_count"`` (of 1 plus the count) or ``"frequency"``.
        label: Which of the preprocessor's labels to average, if it has several.
        smoothing: How many rows the prior is worth.
        folds: The number of folds.
        fold_column: A column with each training row's fold, from 0, in place of random folds.
        seed: Of the random folds.
        scale: None, or ``"standard"`` to subtract the prior and divide by the label's deviation.
    """

    columns: Sequence[str] | None = None
    output: str = "mean"
    label: str | None = None
    smoothing: float = 20.0
    folds: int = 5
    fold_column: str | None = None
    seed: int = 0
    scale: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is not None:
            check_columns(self)
        options.check_choice(self, "output", ("mean", "count", "log_count", "frequency"))
        options.check_text(self, "label", optional=True)
        if not (options.is_number(self.smoothing) and 0 <= self.smoothing <= 1e18):
            options.refuse(self, "smoothing", "a number from 0 to 1e18")
        options.check_integer(self, "folds", 2, 100)
        options.check_text(self, "fold_column", optional=True)
        options.check_integer(self, "seed", 0, 2**63 - 1)
        options.check_choice(self, "scale", ("standard", None))
        if self.output != "mean":
            options.check_unset(self, _MEAN_OPTIONS, f"with output={self.output!r}")
        if self.fold_column is not None:
            options.check_unset(self, ["seed"], "with fold_column")

    def stage(self) -> type[Stage[Any]]:
        return TargetStage


def _target_means(name: str, feature: TargetEncodedFeature, context: Context) -> TargetMeans:
    labels = context.labels
    if not labels:
        raise OptionError(
            f"Feature {name!r} averages a label, but there is none. Pass label= to the "
            "preprocessor, or set output='count'."
        )
    chosen = feature.label or (next(iter(labels)) if len(labels) == 1 else None)
    label = labels.get(chosen or "")
    if chosen is None or not isinstance(label, Label):
        raise OptionError(
            f"Feature {name!r}: label must name one of the preprocessor's labels, got "
            f"{feature.label!r}. {suggest(feature.label, labels)}"
        )
    return TargetMeans(name, chosen, label, feature.folds)


def _names(name: str, feature: TargetEncodedFeature, context: Context) -> Sequence[str]:
    """What the key is made of. A cross stands for its columns."""
    named = context.features.get(feature.column or name)
    crossed = getattr(named, "columns", None) if named and named.kind == "cross" else None
    return feature.columns or crossed or [feature.column or name]


class TargetStage(Stage[TargetEncodedFeature]):
    """Once the keys and the classes have ids, one more pass adds up the labels by id and fold.

    All encodings are then worked out into one flat table, so that a row costs one read of it.
    """

    def __init__(self, features: Mapping[str, TargetEncodedFeature], context: Context) -> None:
        super().__init__(features, context)
        names = {name: _names(name, feature, context) for name, feature in features.items()}
        self._keys = JointKeys(names, [Rule()] * len(features), context)
        self.vocabularies = self._keys.vocabularies
        self._table_of = {name: table for table, name in enumerate(features)}
        self._means = {
            name: _target_means(name, feature, context)
            for name, feature in features.items()
            if feature.output == "mean"
        }
        self._given = {name: f.fold_column for name, f in features.items() if f.fold_column}
        plans = [
            FoldPlan(f.folds * (name in self._means), f.seed, self._given_index(name))
            for name, f in features.items()
        ]
        self._fold_plans = torch.tensor(plans, dtype=torch.int64, device="cpu")
        self.inputs = self._inputs(optional=True)
        self._adding = False

    def _given_index(self, name: str) -> int:
        return list(self._given).index(name) if name in self._given else -1

    def _inputs(self, optional: bool) -> list[Input]:
        given = tuple(Column(c, name, optional=optional) for name, c in self._given.items())
        folds = [Input(Form.POSITION)] * bool(self._means)
        return self._keys.inputs + folds + [Input(Form.NUMBER, given)] * bool(given)

    @property
    def fit_inputs(self) -> Sequence[Input]:
        labels = [means.label.inputs[0] for means in self._means.values()]
        return self._inputs(optional=False) + labels

    def _folds(self, tensors: Sequence[Tensor]) -> Tensor:
        first = self._keys.tensor_count
        if not self._given:
            return assign_folds(tensors[first], None, self._fold_plans)
        with after_columns(sum(len(block.columns) for block in self._keys.inputs)):
            return assign_folds(tensors[first], tensors[first + 1], self._fold_plans)

    def prepare(self, sample: pa.Table) -> None:
        self._keys.prepare(sample)
        for means in self._means.values():
            means.label.prepare(sample)

    def summarize(self, *tensors: Tensor) -> Several:
        rest = tensors[sum(block.tensor_count for block in self.inputs) :]
        statistics: list[Any] = [None if self._adding else self._keys.summarize(tensors)]
        if self._adding:
            ids, folds = self._keys.ids(tensors), self._folds(tensors)
        column = sum(len(block.columns) for block in self.inputs)
        for index, (name, means) in enumerate(self._means.items()):
            count, table = means.label.inputs[0].tensor_count, self._table_of[name]
            label, rest = rest[:count], rest[count:]
            with after_columns(column + index):
                if self._adding:
                    statistics.append(means.summarize(ids[:, table], folds[:, table], *label))
                else:
                    statistics.append(means.label.summarize(*label) if self._keys.settled else None)
        return Several(tuple(statistics))

    def absorb(self, statistic: Several) -> bool:
        keys, *labels = statistic.statistics
        if keys is not None and self._keys.absorb(keys):
            return True
        for (name, means), found in zip(self._means.items(), labels, strict=True):
            if self._adding:
                means.absorb(found, self.vocabularies.cardinality(self._table_of[name]))
            else:
                means.label.absorb(found)
        self._adding = bool(self._means) and not self._adding
        if not self._adding:
            self._lay_out()
        return self._adding

    def _encodings(self, name: str) -> Tensor:
        """float32 ``[ids, folds + 1, columns]``."""
        feature, table = self.features[name], self._table_of[name]
        if name in self._means:
            values = self._means[name].table(feature.smoothing, feature.scale == "standard")
            return values.clamp(-_LARGEST, _LARGEST).float()
        facts, first = self.vocabularies.describe(table), self.vocabularies.first_id(table)
        counts = torch.nn.functional.pad(self.vocabularies.counts(table), (first, 0)).double()
        counts[MISSING_ID] = facts["missing"]
        if feature.output != "count":
            counts = counts.log1p() if feature.output == "log_count" else counts / facts["cells"]
        return counts.float()[:, None, None]

    def _lay_out(self) -> None:
        tables = [self._encodings(name) for name in self.features]
        self._values = torch.cat([table.reshape(-1) for table in tables])
        # Per output column: its feature, its first cell, and its steps per id and per fold.
        columns, first = [], 0
        for index, table in enumerate(tables):
            _, slots, width = table.shape
            columns += [(index, first + k, slots * width, width) for k in range(width)]
            first += table.numel()
        layout = torch.tensor(columns, dtype=torch.int64, device="cpu").reshape(-1, 4)
        self._features, self._firsts, self._id_steps, self._fold_steps = map(torch.clone, layout.T)
        self._widened = any(table.shape[2] != 1 for table in tables)
        self._knots = [self._spread(table[MISSING_ID:, -1]) for table in tables]

    @staticmethod
    def _spread(values: Tensor) -> tuple[tuple[float, ...], ...]:
        histograms = Histograms.of(values.T.double()).columns
        cuts = (h.spread_knots(_MOST_KNOTS).astype(np.float32) for h in histograms)
        return tuple(tuple(np.unique(own).tolist()) for own in cuts)

    def outputs(self) -> list[Output]:
        outputs = []
        for name, knots in zip(self.features, self._knots, strict=True):
            columns = self._means[name].columns() if name in self._means else (name,)
            width = len(columns)
            outputs.append(
                Output(name=name, kind="dense", width=width, columns=columns, knots=knots)
            )
        return outputs

    def _per_column(self, per_feature: Tensor) -> Tensor:
        return per_feature.index_select(1, self._features) if self._widened else per_feature

    def transform(self, *tensors: Tensor) -> Parts:
        cells = self._firsts + self._per_column(self._keys.ids(tensors)) * self._id_steps
        if self._means:
            cells = cells + self._per_column(self._folds(tensors)) * self._fold_steps
        return Parts(self._values[cells])

    def state(self) -> dict[str, Any]:
        state = self._keys.state()
        for name, means in self._means.items():
            state |= prefixed(f"means{self._table_of[name]}", means.state())
        return state

    def restore(self, state: State) -> None:
        self._keys.restore(state)
        for name, means in self._means.items():
            table = self._table_of[name]
            means.restore(state.within(f"means{table}"), self.vocabularies.cardinality(table))
        self._lay_out()
        state.require(self._values.isfinite().all(), "cells")

    def describe(self, name: str) -> dict[str, Any]:
        facts = self.vocabularies.describe(self._table_of[name])
        return facts | ({"prior": self._means[name].prior()} if name in self._means else {})
