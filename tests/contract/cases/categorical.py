from pdp import CategoricalFeature, NumericalFeature
from tests.contract.case import ROWS, Case, numbers, with_gaps, words

COLUMNS = {"word": with_gaps(words()), "id": with_gaps([2**53 + i // 9 for i in range(ROWS)], 5)}

CASES = [
    Case(
        "categorical",
        {
            "word": CategoricalFeature(),
            "id": CategoricalFeature(),
            "few": CategoricalFeature(column="word", max_size=2, oov_buckets=3),
            "often": CategoricalFeature(column="word", min_count=7),
            "given": CategoricalFeature(column="word", vocabulary=["new", "a"]),
        },
        COLUMNS,
    ),
    Case(
        "hashed",
        {name: CategoricalFeature(hash_buckets=50, hash_seed=7) for name in COLUMNS},
        COLUMNS,
    ),
    Case(
        "mixed",
        {
            "x": NumericalFeature(),
            "word": CategoricalFeature(output="one_hot"),
            "bin": NumericalFeature(column="x", bins=3),
            "flag": CategoricalFeature(),
            "log": NumericalFeature(column="x", transform="log1p"),
        },
        {
            **COLUMNS,
            "x": with_gaps(numbers()),
            "flag": with_gaps([i % 3 == 0 for i in range(ROWS)]),
            "y": numbers(1),
            "kind": ["b", "a"] * (ROWS // 2),
        },
        label=["y", "kind"],
    ),
]
