"""Fake kernels, which tell torch's compilers the shapes that the interpreter's operators return."""

from enum import IntEnum

import torch
from torch import Tensor
from torch.library import register_fake

import pdp.ops.library  # noqa: F401

DTYPES = (torch.uint8, torch.bool, torch.int32, torch.int64, torch.float32, torch.float64)


class ResultLayout(IntEnum):
    """How the size of a program's result follows its ``shape`` and the number of rows.

    Attributes:
        ROWS: ``[rows, *shape]``.
        COLUMNS: ``[shape[0], rows]``.
        FLAT: The same, as one dimension.
        RAGGED: One dimension, whose size depends on the data.
        REDUCED: Whatever a reduction makes. Only a fit has these, and it is never traced.
    """

    ROWS = 0
    COLUMNS = 1
    FLAT = 2
    RAGGED = 3
    REDUCED = 4


def unknown_size() -> int:
    """In a fake kernel, returns a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()  # type: ignore[return-value]


@register_fake("pdp::run")
def _(constants: list[Tensor], inputs: list[Tensor], outputs: list[int]) -> list[Tensor]:
    # The length of the description, and the input and dimension that count the rows. Then for each
    # result its type, its layout and its shape, whose length comes first. A ragged result has the
    # number of its size as its shape, and results with the same number are equally long.
    numbers = iter(outputs[1:])
    rows, results, sizes = inputs[next(numbers)].shape[next(numbers)], [], dict[int, int]()
    for dtype in numbers:
        layout, shape = next(numbers), [next(numbers) for _ in range(next(numbers))]
        if layout == ResultLayout.RAGGED:
            shape = [
                sizes[shape[0]] if shape[0] in sizes else sizes.setdefault(shape[0], unknown_size())
            ]
        elif layout == ResultLayout.FLAT:
            shape = [shape[0] * rows]
        else:
            shape = [rows, *shape] if layout == ResultLayout.ROWS else [*shape, rows]
        results.append(inputs[0].new_empty(shape, dtype=DTYPES[dtype]))
    return results


@register_fake("pdp::window")
def _(
    data: Tensor, lengths: Tensor, values: Tensor, plan: list[Tensor], rules: list[int]
) -> tuple[Tensor, ...]:
    rows, lists = values.shape[1], plan[5].shape[0]
    if lists:
        shapes = ((rows, lists + 1), (unknown_size(),))
        return tuple(values.new_empty(shape, dtype=torch.int64) for shape in shapes)
    return tuple(values.new_empty((rows, width), dtype=torch.float32) for width in rules[4:6])
