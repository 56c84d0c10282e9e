"""Categories."""

from dataclasses import dataclass

from pdp.features import options
from pdp.features.lookup import LookupFeature
from pdp.packing.inputs import Form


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

    form = Form.TEXT
    output: str = "id"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "output", ("id", "one_hot"))

    def is_dense(self) -> bool:
        return self.output == "one_hot"
