"""Combinations of categories and bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pdp.errors import OptionError
from pdp.features import options
from pdp.features.joint_keys import JointKey, check_columns
from pdp.features.outputs import one_hot, one_hot_ids, table_output
from pdp.features.places import Place
from pdp.features.scope import Lowered, Scope
from pdp.features.vocabularies import TableFeature, refuse_eviction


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
        if self.output == "one_hot":
            self.check_dense_size()

    def _key_part(self, name: str) -> None:
        return None

    def _key_names(self, name: str) -> Sequence[str]:
        return self.columns

    def lower(self, scope: Scope) -> Lowered:
        name, rule, dense = scope.name, self.rule(), self.output == "one_hot"
        if dense:
            refuse_eviction(name, rule, self.output)
        key = JointKey(scope, self.columns, Place(last=dense))
        ids, vocabulary = key.lookup(rule)
        if dense:
            output, node = one_hot(name, ids, rule.oov_buckets, key.values(vocabulary))
        else:
            output, node = table_output(name, name, vocabulary, *key.bins, kind="id"), ids

        def numbered() -> dict[Any, int]:
            return vocabulary.ids(key.values(vocabulary))

        def invert(given: Tensor) -> list[Any]:
            """Returns a tuple per row, with a bin as its index, or None for an unknown one."""
            indexes = vocabulary.indexes_of_ids(one_hot_ids(given) if dense else given)
            values = key.values(vocabulary)
            return [None if index < 0 else values[index] for index in indexes.tolist()]

        return Lowered(
            output=output,
            nodes=[node],
            value=ids,
            facts=vocabulary.facts,
            invert=invert if rule.learns else None,
            ids=numbered if rule.learns else None,
            vocabulary=vocabulary if rule.learns else None,
        )
