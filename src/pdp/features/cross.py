"""Combinations of categories and bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import DataError, OptionError
from pdp.features import options
from pdp.features.base import Context, Parts, Stage
from pdp.features.joint_keys import JointKeys, Several, check_columns
from pdp.features.lookup import TableFeature
from pdp.features.one_hot import one_hot, one_hot_output
from pdp.features.state import State
from pdp.packing.inputs import Input
from pdp.schema import MISSING_ID, Output
from pdp.stats.counts import KeyCounts


@dataclass(frozen=True, kw_only=True)
class CrossFeature(TableFeature, kind="cross"):
    """The combination of several values, as an id. A missing value is a value like any other.

    Combinations get ids as in ``CategoricalFeature``, by a fitted vocabulary or with
    ``hash_buckets``. It takes the same options for the table, except for a given ``vocabulary``.

    Attributes:
        columns: Two or more names: of raw columns, of categorical features, or of numerical
            features that have bins.
        output: ``"id"``, or ``"one_hot"`` for a dense column per id from 1 on.
    """

    columns: Sequence[str] = ()
    output: str = "id"

    def __post_init__(self) -> None:
        if self.vocabulary is not None:
            raise OptionError(
                "CrossFeature takes no given vocabulary. Fit one, or set hash_buckets."
            )
        super().__post_init__()
        check_columns(self)
        options.check_choice(self, "output", ("id", "one_hot"))

    def stage(self) -> type[Stage[Any]]:
        return CrossStage


class CrossStage(Stage[CrossFeature]):
    def __init__(self, features: Mapping[str, CrossFeature], context: Context) -> None:
        ordered = dict(sorted(features.items(), key=lambda item: item[1].output == "one_hot"))
        super().__init__(ordered, context)
        names = {name: feature.columns for name, feature in ordered.items()}
        self._keys = JointKeys(names, [feature.rule() for feature in ordered.values()], context)
        self.inputs, self.vocabularies = self._keys.inputs, self._keys.vocabularies
        self._table_of = {name: table for table, name in enumerate(ordered)}
        self._plain = sum(feature.output == "id" for feature in features.values())
        self.fitted = not self._keys.needs_pass

    @property
    def fit_inputs(self) -> Sequence[Input]:
        return self.inputs if self._keys.needs_pass else ()

    def prepare(self, sample: pa.Table) -> None:
        self._keys.prepare(sample)

    def summarize(self, *tensors: Tensor) -> Any:
        return self._keys.summarize(tensors)

    def absorb(self, statistic: Several | KeyCounts) -> bool:
        return self._keys.absorb(statistic)

    def outputs(self) -> list[Output]:
        return [self._output(name, table) for name, table in self._table_of.items()]

    def _output(self, name: str, table: int) -> Output:
        rule = self.vocabularies.rules[table]
        if self.features[name].output == "one_hot":
            return one_hot_output(name, rule.oov_buckets, self._keys.values(table))
        return Output(
            name=name,
            kind="id",
            cardinality=self.vocabularies.cardinality(table),
            table=name,
            oov_buckets=rule.oov_buckets * rule.learns,
        )

    def transform(self, *tensors: Tensor) -> Parts:
        ids, plain, count = self._keys.ids(tensors), self._plain, len(self.features)
        if plain == count:
            return Parts(ids=ids)
        dense = one_hot(
            ids[:, plain:], list(map(self.vocabularies.cardinality, range(plain, count)))
        )
        own = ids[:, :plain].clone(memory_format=torch.contiguous_format) if plain else None
        return Parts(dense, own)

    def state(self) -> dict[str, Any]:
        return self._keys.state()

    def restore(self, state: State) -> None:
        self._keys.restore(state)

    def vocabulary(self, name: str) -> dict[Any, int] | None:
        table = self._table_of[name]
        if not self.vocabularies.rules[table].learns:
            return None
        numbered = enumerate(self._keys.values(table), self.vocabularies.first_id(table))
        return {values: id_ for id_, values in numbered}

    def invert(self, name: str, output: Tensor) -> list[Any] | None:
        """A tuple per row, with a bin as its index, or None for an unknown combination."""
        if (vocabulary := self.vocabulary(name)) is None:
            return None
        ids = output if self.features[name].output == "id" else output.argmax(1) + MISSING_ID
        size = self.vocabularies.cardinality(self._table_of[name])
        if ((ids < 0) | (ids >= size)).any():
            raise DataError(f"ids must be from 0 to {size - 1}. Pass ids that this feature gave.")
        values_of = {id_: values for values, id_ in vocabulary.items()}
        return [values_of.get(id_) for id_ in ids.tolist()]

    def describe(self, name: str) -> dict[str, Any]:
        return self.vocabularies.describe(self._table_of[name])
