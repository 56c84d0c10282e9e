from pdp import CategoricalFeature, CrossFeature, NumericalFeature, TargetEncodedFeature
from tests.contract.case import ROWS, Case, numbers, with_gaps, words

COLUMNS = {
    "shop": with_gaps(words()),
    "size": with_gaps([(1.0, 2.5, 30.0)[i % 3] for i in range(ROWS)], 5),
    "id": [f"order {i}" for i in range(ROWS)],
    "open": [i % 4 == 0 for i in range(ROWS)],
    "price": with_gaps(numbers(), 11),
}
BANDS = NumericalFeature(column="price", bins=3)

CASES = [
    Case(
        "crosses",
        {
            "hot": CrossFeature(columns=["open", "band"], output="one_hot"),
            "store": CategoricalFeature(column="shop"),
            "pair": CrossFeature(columns=["store", "size"], min_count=2, oov_buckets=3),
            "band": BANDS,
            "hashed": CrossFeature(columns=["shop", "size", "open", "band"], hash_buckets=17),
        },
        COLUMNS,
    ),
    Case(
        "target_numbers",
        {
            "shop": TargetEncodedFeature(smoothing=2, row_id="id"),
            "band": BANDS,
            "pair": TargetEncodedFeature(columns=["size", "band"], folds=3, scale="standard"),
            "seen": TargetEncodedFeature(column="shop", output="log_count"),
        },
        COLUMNS | {"sold": numbers(1)},
        label="sold",
    ),
    Case(
        "target_classes",
        {
            "size": TargetEncodedFeature(folds=2, fold_column="fold", row_id="id"),
            "share": TargetEncodedFeature(column="open", output="frequency"),
        },
        COLUMNS
        | {"kind": ["abc"[i * i % 7 % 3] for i in range(ROWS)], "fold": [0, 1] * (ROWS // 2)},
        label="kind",
    ),
]
