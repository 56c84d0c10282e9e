from tests.contract.case import ROWS, Case, numbers, with_gaps, words
from tests.features.custom_kinds import Centered, Longest, Sizes

CASES = [
    Case(
        "custom",
        {"x": Centered(factor=2), "word": Longest(), "sizes": Sizes(lists=["tags", "scores"])},
        {
            "x": with_gaps(numbers()),
            "word": with_gaps(words()),
            "tags": with_gaps([words()[: i % 3] for i in range(ROWS)]),
            "scores": [[0.5] * (i % 4) for i in range(ROWS)],
        },
    )
]
