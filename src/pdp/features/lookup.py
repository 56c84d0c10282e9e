"""Values and lists of values as ids. One stage runs both, so that they can share tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import OptionError
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.one_hot import one_hot, one_hot_output
from pdp.features.state import State
from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops.faults import after_columns
from pdp.ops.lists import align_weights, multi_hot, trim_lists
from pdp.ops.program import Kernel, Step
from pdp.ops.vocabulary import lookup, lookup_lists
from pdp.packing.inputs import Column, Form, Input
from pdp.schema import MISSING_ID, Output
from pdp.stats.counts import KeyCounts

_FITTED_OPTIONS = ("max_size", "min_count")
TABLE_OPTIONS = (*_FITTED_OPTIONS, "oov_buckets", "hash_buckets", "hash_seed", "vocabulary")
# A wide table is counted some columns at a time. Slices of its rows would each meet every key anew.
_COUNTED_COLUMNS = 40


@dataclass(frozen=True, kw_only=True)
class TableFeature(Feature):
    """The options of every feature that turns values into ids.

    Attributes:
        max_size: Keeps only this many of the most frequent values.
        min_count: Keeps only values that occur at least this often.
        oov_buckets: The number of unknown ids. With several, a hash picks one.
        hash_buckets: Hashes every value into this many ids, in place of a vocabulary.
        hash_seed: The seed of either hash.
        vocabulary: The values, in the order of their ids, in place of fitted ones.
    """

    max_size: int | None = None
    min_count: int = 1
    oov_buckets: int = 1
    hash_buckets: int | None = None
    hash_seed: int = 0
    vocabulary: Sequence[str | int | float | bool] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_integer(self, "max_size", 1, optional=True)
        options.check_integer(self, "min_count", 1)
        options.check_integer(self, "oov_buckets", 1)
        options.check_integer(self, "hash_buckets", 1, optional=True)
        options.check_integer(self, "hash_seed", 0, 2**63 - 1)
        if self.hash_buckets is not None:
            unused = (*_FITTED_OPTIONS, "oov_buckets", "vocabulary")
            options.check_unset(self, unused, "with hash_buckets")
        elif self.oov_buckets == 1:
            options.check_unset(self, ["hash_seed"], "with a single unknown id")
        if self.vocabulary is not None:
            options.check_unset(self, _FITTED_OPTIONS, "with a given vocabulary")
            values = self.vocabulary if isinstance(self.vocabulary, tuple) else ()
            if not values or not all(
                isinstance(v, str | bool) or options.is_number(v) for v in values
            ):
                options.refuse(self, "vocabulary", "a list of strings or finite numbers")

    def rule(self) -> Rule:
        if self.hash_buckets is not None:
            return Rule(max_size=0, oov_buckets=self.hash_buckets, seed=self.hash_seed)
        return Rule(
            max_size=self.max_size,
            min_count=self.min_count,
            oov_buckets=self.oov_buckets,
            seed=self.hash_seed,
            given=None if self.vocabulary is None else tuple(self.vocabulary),
        )


@dataclass(frozen=True, kw_only=True)
class LookupFeature(TableFeature):
    """What ``LookupStage`` runs.

    Attributes:
        shared: The name of a table to share with other features. Each feature's own table has
            the feature's name.
    """

    form: ClassVar[Form]
    shared: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_text(self, "shared", optional=True)

    def is_dense(self) -> bool:
        raise NotImplementedError

    def limit(self) -> int:
        """How many items of a list to keep, as ``trim_lists`` takes it."""
        return 0

    def weights_source(self, name: str) -> Column | None:
        return None

    def stage(self) -> type[Stage[Any]]:
        return LookupStage


def table_output(
    name: str, feature: LookupFeature, vocabularies: Vocabularies, table: int, **layout: Any
) -> Output:
    """The output of a feature that uses a table. ``layout`` describes one that is not dense."""
    rule = vocabularies.rules[table]
    if feature.is_dense():
        return one_hot_output(name, rule.oov_buckets, vocabularies.values(table))
    return Output(
        name=name,
        cardinality=vocabularies.cardinality(table),
        table=feature.shared or name,
        oov_buckets=0 if rule.max_size == 0 else rule.oov_buckets,
        **layout,
    )


def table_rules(features: Mapping[str, LookupFeature]) -> dict[str, Rule]:
    """The rule of each table. One of its features may set it for all."""
    rules: dict[str, Rule] = {}
    for name, feature in features.items():
        table, rule = feature.shared or name, feature.rule()
        if rules.get(table, Rule()) == Rule():
            rules[table] = rule
        elif rule not in (Rule(), rules[table]):
            raise OptionError(
                f"Feature {name!r} shares the table {table!r} but has other options for it. Set "
                f"{', '.join(TABLE_OPTIONS)} alike, or on one of the features only."
            )
    return rules


class _Block:
    """Features of one form and one kind of output, which take one lookup."""

    def __init__(self, stage: "LookupStage", names: list[str], first_column: int) -> None:
        features = [stage.features[name] for name in names]
        self.names, self.first_column = names, first_column
        self.form, self.dense = features[0].form, features[0].is_dense()
        self.table_indexes = [stage.table_of[name] for name in names]
        self.limits = [feature.limit() for feature in features]
        weights = [f.weights_source(name) for name, f in zip(names, features, strict=True)]
        given = [column for column in weights if column]
        self.sources = [given.index(column) if column else -1 for column in weights]
        self.inputs = [stage.read(self.form, names)]
        self.inputs += [Input(Form.NUMBER_LIST, tuple(given))] * bool(given)
        self.tensor_count = sum(block.tensor_count for block in self.inputs)

    def refresh(self, vocabularies: Vocabularies) -> None:
        self.tables = vocabularies.tables(self.table_indexes)
        self.cardinalities = [vocabularies.cardinality(table) for table in self.table_indexes]

    def values(self, *packed: Tensor) -> Tensor:
        ids = lookup(packed[0], packed[1], self.tables)
        return one_hot(ids, self.cardinalities) if self.dense else ids

    def lists(self, counts: Tensor, data: Tensor, lengths: Tensor, *given: Tensor) -> Any:
        ids, weights = lookup_lists(counts, data, lengths, self.tables), None
        if given:
            with after_columns(self.first_column):
                weights = align_weights(counts, ids, given[0], given[1], self.sources)
        if any(self.limits):
            counts, kept = trim_lists(counts, ids, self.limits)
            ids = ids.index_select(0, kept)
            weights = None if weights is None else weights.index_select(0, kept)
        if not self.dense:
            return ids, counts, weights
        return multi_hot(counts, ids, weights, [n - 1 for n in self.cardinalities], MISSING_ID)


class LookupStage(Stage[LookupFeature]):
    def __init__(self, features: Mapping[str, LookupFeature], context: Context) -> None:
        super().__init__(features, context)
        rules = table_rules(features)
        self.vocabularies = Vocabularies(list(rules.values()))
        indexes = {table: index for index, table in enumerate(rules)}
        self.table_of = {name: indexes[f.shared or name] for name, f in features.items()}
        groups: dict[tuple[Any, ...], list[str]] = {}
        for name, feature in features.items():
            # Weights turn a multi-hot's ones into sums, so they must not reach other features.
            summed = feature.is_dense() and feature.weights_source(name) is not None
            groups.setdefault((feature.form, feature.is_dense(), summed), []).append(name)
        self.blocks: list[_Block] = []
        self.inputs = []
        for names in groups.values():
            self.blocks.append(_Block(self, names, sum(len(i.columns) for i in self.inputs)))
            self.inputs += self.blocks[-1].inputs
        learning: dict[Form, list[str]] = {}
        for name, feature in features.items():
            if rules[feature.shared or name].learns:
                learning.setdefault(feature.form, []).append(name)
        self._fit_inputs = [
            self.read(form, names[first : first + _COUNTED_COLUMNS])
            for form, names in learning.items()
            for first in range(0, len(names), _COUNTED_COLUMNS)
        ]
        self.fitted = not learning
        self._refresh()

    def _refresh(self) -> None:
        for block in self.blocks:
            block.refresh(self.vocabularies)

    @property
    def fit_inputs(self) -> Sequence[Input]:
        return self._fit_inputs

    def prepare(self, sample: pa.Table) -> None:
        for name, feature in self.features.items():
            field = sample.schema.field(feature.source(name).name)
            self.vocabularies.note_type(self.table_of[name], field)

    def summarizers(self) -> list[tuple[Callable[..., Any], Sequence[Input]]]:
        return [(partial(self._count, block), [block]) for block in self._fit_inputs]

    def _count(self, block: Input, *tensors: Tensor) -> KeyCounts:
        tables = [self.table_of[column.feature] for column in block.columns]
        return KeyCounts.of_packed(tensors, tables, len(self.vocabularies.rules))

    def absorb(self, statistic: KeyCounts) -> bool:
        self.vocabularies.absorb(statistic)
        self._refresh()
        return False

    def outputs(self) -> list[Output]:
        return [self._output(name) for block in self.blocks for name in block.names]

    def _output(self, name: str) -> Output:
        feature = self.features[name]
        return table_output(
            name,
            feature,
            self.vocabularies,
            self.table_of[name],
            kind="id" if feature.form == Form.TEXT else "jagged",
            width=int(feature.form == Form.TEXT),
            weighted=feature.weights_source(name) is not None,
        )

    def transform(self, *tensors: Tensor) -> Parts:
        dense, ids, jagged = [], None, None
        for block in self.blocks:
            own, tensors = tensors[: block.tensor_count], tensors[block.tensor_count :]
            result: Any = block.values(*own) if block.form == Form.TEXT else block.lists(*own)
            if block.dense:
                dense.append(result)
            elif block.form == Form.TEXT:
                ids = result
            else:
                jagged = result
        return Parts(torch.cat(dense, 1) if dense[1:] else dense[0] if dense else None, ids, jagged)

    def steps(self) -> dict[str, Step] | None:
        lists = (block for block in self.blocks if block.form == Form.TEXT_LIST)
        if any(block.dense or len(block.inputs) > 1 for block in lists):
            return None
        return {
            name: Step(
                Kernel.LOOKUP if feature.form == Form.TEXT else Kernel.LIST,
                [feature.source(name)],
                self.vocabularies.tables([self.table_of[name]]),
                feature.limit(),
            )
            for name, feature in self.features.items()
        }

    def state(self) -> dict[str, Any]:
        return self.vocabularies.state()

    def restore(self, state: State) -> None:
        self.vocabularies.restore(state)
        self._refresh()

    def invert(self, name: str, output: Any) -> list[Any] | None:
        feature, table = self.features[name], self.table_of[name]
        if self.vocabularies.rules[table].max_size == 0:
            return None
        if feature.form == Form.TEXT:
            ids = output.argmax(1) + MISSING_ID if feature.is_dense() else output
            return self.vocabularies.decode(table, ids)
        if feature.is_dense():
            ids, lengths = output.nonzero()[:, 1] + MISSING_ID, output.count_nonzero(1)
        else:
            ids, lengths = output.values(), output.lengths()
        return self.vocabularies.decode_lists(table, ids, lengths)

    def vocabulary(self, name: str) -> dict[Any, int] | None:
        table = self.table_of[name]
        return (
            None if self.vocabularies.rules[table].max_size == 0 else self.vocabularies.ids(table)
        )

    def describe(self, name: str) -> dict[str, Any]:
        return self.vocabularies.describe(self.table_of[name])
