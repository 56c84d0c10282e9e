from pdp import CategoricalFeature, ListFeature, VectorFeature
from tests.contract.case import ROWS, Case, numbers, with_gaps, words

LISTS = with_gaps([words()[i : i + i % 5] for i in range(ROWS)])
WEIGHTS = [items and [0.5 + i for i in range(len(items))] for items in LISTS]

CASES = [
    Case(
        "lists",
        {
            "item": CategoricalFeature(),
            "history": ListFeature(shared="item", max_length=2, keep="last"),
            "weighted": ListFeature(column="history", weights="weights", max_length=3),
            "hashed": ListFeature(column="ids", hash_buckets=11),
        },
        {
            "item": with_gaps(words(1)),
            "history": LISTS,
            "weights": WEIGHTS,
            "ids": [list(range(i % 4)) for i in range(ROWS)],
        },
    ),
    Case(
        "multi_hot",
        {
            "tags": ListFeature(separator="|", output="multi_hot"),
            "summed": ListFeature(column="history", weights="weights", output="multi_hot"),
        },
        {
            "tags": ["|".join(items) if items else None for items in LISTS],
            "history": LISTS,
            "weights": WEIGHTS,
        },
    ),
    Case("sequence", {"weights": ListFeature(numeric=True, max_length=2)}, {"weights": WEIGHTS}),
    Case("vector", {"v": VectorFeature()}, {"v": with_gaps([[x, -x, 1.0] for x in numbers()])}),
]
