"""Vectors of a fixed size."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pdp.errors import DataError
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.state import State
from pdp.ops.lists import stack_lists
from pdp.packing.inputs import Column, Form
from pdp.schema import Output


@dataclass(frozen=True, kw_only=True)
class VectorFeature(Feature, kind="vector"):
    """A list of numbers of one size, such as an embedding, as dense columns.

    A missing or empty vector is all zeros, and a missing number is 0.

    Attributes:
        size: The number of values. By default the fit finds it.
        separator: What delimits the values when the column is text. Without it, text must be in
            brackets.
    """

    size: int | None = None
    separator: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_integer(self, "size", 1, 2**24, optional=True)
        options.check_text(self, "separator", optional=True)

    def source(self, name: str) -> Column:
        return Column(self.column or name, name, self.separator)

    def stage(self) -> type[Stage[Any]]:
        return VectorStage


@dataclass(frozen=True)
class Sizes:
    """Per column, how many lists there are of each size above 0."""

    columns: tuple[Counter[int], ...]

    def merge(self, other: "Sizes") -> "Sizes":
        return Sizes(tuple(a + b for a, b in zip(self.columns, other.columns, strict=True)))


class VectorStage(Stage[VectorFeature]):
    def __init__(self, features: Mapping[str, VectorFeature], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.NUMBER_LIST)]
        self.sizes = [feature.size or 0 for feature in features.values()]
        self.fitted = all(self.sizes)

    def summarize(self, *tensors: Tensor) -> Sizes:
        if all(self.sizes):
            self.transform(*tensors)
        found = (counts[counts > 0].unique(return_counts=True) for counts in tensors[0])
        return Sizes(
            tuple(Counter(dict(zip(a.tolist(), b.tolist(), strict=True))) for a, b in found)
        )

    def absorb(self, statistic: Sizes) -> bool:
        for index, (name, seen) in enumerate(zip(self.features, statistic.columns, strict=True)):
            if not self.sizes[index] and not seen:
                raise DataError(f"Feature {name!r} has no vector to take the size from. Set size=.")
            self.sizes[index] = self.sizes[index] or seen.most_common(1)[0][0]
        # Now that the sizes are known, another pass names the first row that differs.
        pairs = zip(statistic.columns, self.sizes, strict=True)
        return any(set(seen) - {size} for seen, size in pairs)

    def outputs(self) -> list[Output]:
        return [
            Output(
                name=name,
                kind="dense",
                width=size,
                columns=tuple(f"{name}.{i}" for i in range(size)),
            )
            for name, size in zip(self.features, self.sizes, strict=True)
        ]

    def transform(self, *tensors: Tensor) -> Parts:
        return Parts(stack_lists(tensors[0], tensors[1], self.sizes))

    def state(self) -> dict[str, Any]:
        return {"sizes": self.sizes}

    def restore(self, state: State) -> None:
        self.sizes = state.values("sizes", int, len(self.features))
        state.require(all(0 < size <= 2**24 for size in self.sizes), "sizes")

    def invert(self, name: str, output: Tensor) -> list[Any]:
        return output.tolist()
