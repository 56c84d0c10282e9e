from pdp import OrdinalFeature
from tests.contract.case import ROWS, Case, with_gaps

SIZES = ["small", "médium", "large"]

CASES = [
    Case(
        "ordinal",
        {
            "size": OrdinalFeature(order=SIZES, indicator=True),
            "stars": OrdinalFeature(order=[5, 3, 1], scale="minmax"),
        },
        {
            "size": with_gaps([*(SIZES[i * i % 3] for i in range(ROWS - 2)), "huge", "large"]),
            "stars": with_gaps([1 + 2 * (i % 3) for i in range(ROWS)], 5),
        },
    )
]
