from pdp import CategoricalFeature, HistoryFeature, ListFeature
from tests.contract.case import ROWS, Case, numbers, with_gaps, words

COLUMNS = {
    "user": with_gaps(["a", "b", "c"] * (ROWS // 3), 19),
    "day": [f"2024-03-{1 + row // 7:02}" for row in range(ROWS)],
    "row": list(range(ROWS)),
    "item": with_gaps(words()),
    "price": with_gaps(numbers(), 5),
    "bought": [row % 4 > 0 for row in range(ROWS)],
    "tags": [["x", "y"][: row % 3] for row in range(ROWS)],
    "weights": [[0.5, 2.0][: row % 3] for row in range(ROWS)],
}
ORDER = {"group_by": "user", "sort_by": "day"}

CASES = [
    Case(
        "histories",
        {
            "items": HistoryFeature(column="item", **ORDER, max_length=4, shared="item"),
            "item": CategoricalFeature(),
            "tags": ListFeature(weights="weights"),
            "prices": HistoryFeature(column="price", **ORDER, max_length=4, numeric=True),
            "ages": HistoryFeature(**ORDER, time_since=True, where="bought", within="3d"),
            "hashed": HistoryFeature(column="item", sort_by="row", hash_buckets=9, horizon=2),
        },
        COLUMNS,
    )
]
