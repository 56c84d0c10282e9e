"""What pdp is asked to do with each table: the same work as the peers."""

import pdp
from benchmarks.tables import CATEGORIES, NUMBERS, ORDER_CATEGORIES, ORDER_NUMBERS


def clicks(label: str | None = None) -> pdp.Preprocessor:
    numbers = dict.fromkeys(NUMBERS, pdp.NumericalFeature(impute=0, transform="log1p"))
    return pdp.Preprocessor(numbers | dict.fromkeys(CATEGORIES, "categorical"), label=label)


def orders(label: str | None = None, *, history: bool = True) -> pdp.Preprocessor:
    features = {
        **dict.fromkeys(ORDER_NUMBERS, "numerical"),
        "ordered_at": pdp.DateFeature(parts=["month", "weekday", "hour"]),
        **dict.fromkeys(ORDER_CATEGORIES, "categorical"),
        "review": pdp.TextFeature(max_size=20_000),
        **({"history": "list"} if history else {}),
    }
    return pdp.Preprocessor(features, label=label)
