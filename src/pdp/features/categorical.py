"""Categories."""

from dataclasses import dataclass, replace
from typing import ClassVar

from pdp.features import options
from pdp.features.places import Place
from pdp.features.scope import Lowered, Scope
from pdp.features.vocabularies import LookupFeature, column_type
from pdp.program import steps
from pdp.program.layout import Form
from pdp.program.readings import Reading


@dataclass(frozen=True, kw_only=True)
class CategoricalFeature(LookupFeature, kind="categorical"):
    """A category, as an id: 0 is padding, 1 missing, 2 unknown, then values by falling count.

    A value is the same category whatever type it comes in, so 7, 7.0 and "7" share an id.

    Attributes:
        max_size: Keeps only this many of the most frequent values.
        min_count: Keeps only values that occur at least this often.
        oov_buckets: The number of unknown ids. With several, a hash picks one.
        hash_buckets: Hashes every value into this many ids, from 2 on, in place of a vocabulary.
        hash_seed: The seed of either hash.
        vocabulary: The values, in the order of their ids, in place of fitted ones.
        shared: The name of a table to share with other features. Each feature's own table has
            the feature's name.
        output: ``"id"``, or ``"one_hot"`` for a dense column per id from 1 on.
    """

    reading: ClassVar[Reading | None] = None
    output: str = "id"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "output", ("id", "one_hot"))
        if self.output == "one_hot":
            self.check_dense_size()

    def lower(self, scope: Scope) -> Lowered:
        dense = self.output == "one_hot"
        place = Place("lookup", slot=(Form.TEXT, dense))
        keys = scope.read(Form.TEXT, scope.column(reading=self.reading), place)
        vocabulary = self.find_vocabulary(scope, keys, column_type(scope, keys)).result
        ids = steps.lookup(keys, vocabulary.table)
        return replace(self.lowered(scope.name, vocabulary, ids, dense=dense, kind="id"), keys=keys)

    def _key_part(self, name: str) -> tuple[Form, str]:
        return Form.TEXT, self.column or name
