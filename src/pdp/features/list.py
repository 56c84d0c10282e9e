"""Lists of categories or of numbers, without padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pdp.features import options
from pdp.features.base import Context, Parts, Stage
from pdp.features.lookup import TABLE_OPTIONS, LookupFeature
from pdp.ops.lists import trim_lists
from pdp.packing.inputs import Column, Form, Input
from pdp.schema import Output
from pdp.tensors.jagged import JaggedTensor


@dataclass(frozen=True, kw_only=True)
class ListFeature(LookupFeature, kind="list"):
    """A list per row, as a jagged tensor. A missing list is empty.

    Items get ids as in ``CategoricalFeature``, whose options for the table it also takes.

    Attributes:
        separator: What delimits the items when the column is text, as in ``"a|b"``. Without it,
            text must be in brackets, as JSON and Python write lists.
        max_length: Keeps at most this many items of each list. The fit counts all of them.
        keep: Which to keep: ``"first"`` or ``"last"``.
        weights: A column of lists with a weight for each item.
        numeric: Whether the items are numbers to pass on as float32, with missing ones as 0.
        output: ``"ids"``, or ``"multi_hot"`` for a dense column per id from 1 on, which holds 1
            if the id occurs, or the sum of its weights.
    """

    form = Form.TEXT_LIST
    separator: str | None = None
    max_length: int | None = None
    keep: str = "first"
    weights: str | None = None
    numeric: bool = False
    output: str = "ids"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_text(self, "separator", optional=True)
        options.check_integer(self, "max_length", 1, optional=True)
        options.check_choice(self, "keep", ("first", "last"))
        options.check_text(self, "weights", optional=True)
        options.check_flag(self, "numeric")
        options.check_choice(self, "output", ("ids", "multi_hot"))
        if self.max_length is None:
            options.check_unset(self, ["keep"], "without max_length")
        if self.numeric:
            unused = (*TABLE_OPTIONS, "shared", "weights", "output")
            options.check_unset(self, unused, "with numeric=True")

    def source(self, name: str) -> Column:
        return Column(self.column or name, name, self.separator)

    def weights_source(self, name: str) -> Column | None:
        return Column(self.weights, name, self.separator) if self.weights else None

    def is_dense(self) -> bool:
        return self.output == "multi_hot"

    def limit(self) -> int:
        return (self.max_length or 0) * (1 if self.keep == "first" else -1)

    def stage(self) -> type[Stage[Any]]:
        return SequenceStage if self.numeric else super().stage()


class SequenceStage(Stage[ListFeature]):
    """Each sequence is a tensor of its own, so each is packed on its own."""

    def __init__(self, features: Mapping[str, ListFeature], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.NUMBER_LIST, [name]) for name in features]
        self.fitted = True

    @property
    def fit_inputs(self) -> Sequence[Input]:
        return ()

    def outputs(self) -> list[Output]:
        return [Output(name=name, kind="sequence", width=0) for name in self.features]

    def transform(self, *tensors: Tensor) -> Parts:
        extras, largest = {}, torch.finfo(torch.float32).max
        for index, (name, feature) in enumerate(self.features.items()):
            counts, values = tensors[2 * index : 2 * index + 2]
            if feature.limit():
                counts, kept = trim_lists(counts, values, [feature.limit()])
                values = values.index_select(0, kept)
            values = values.nan_to_num(0.0, 0.0, 0.0).clamp(-largest, largest).float()
            extras[name] = JaggedTensor._trusted(values, counts[0])
        return Parts(extras=extras)

    def invert(self, name: str, output: JaggedTensor) -> list[Any]:
        return output.tolist()
