"""Finds the column behind an error from inside an exported graph.

An operator numbers a bad cell's column among those that it was given, and a graph does not say
which operator failed. So the columns that can have that number are blanked one after another,
until the error changes.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pdp.ops.faults import CellFault, cell_fault
from pdp.ops.pack import TENSORS
from pdp.packing.inputs import Column, Form, Input


def _span(sizes: Tensor, start: int, stop: int) -> tuple[int, int]:
    """Where the contents of some cells lie, given the size of each cell."""
    sizes = sizes.flatten().clamp(min=0)
    return int(sizes[:start].sum()), int(sizes[:stop].sum())


def _blanked(form: Form, tensors: Sequence[Tensor], column: int) -> list[Tensor]:
    """A block's tensors with harmless cells in one column."""
    named = {follows: t for (_, _, follows), t in zip(TENSORS[form], tensors, strict=True)}
    cells, cuts = named["cells"], {}
    sizes, span = cells, (column * cells.shape[1], (column + 1) * cells.shape[1])
    if "items" in named:
        sizes, span = named["items"], _span(sizes, *span)
        cuts["items"] = span
    if "bytes" in named:
        cuts["bytes"] = _span(sizes, *span)
    # An exact number may be required, while any other cell may be missing.
    fill = 0 if "items" in named else -1 if cuts else torch.nan if form == Form.NUMBER else 1
    return [
        torch.cat([tensor[: cuts[follows][0]], tensor[cuts[follows][1] :]])
        if follows in cuts
        else tensor.index_fill(0, torch.tensor([column]), fill)
        for (_, _, follows), tensor in zip(TENSORS[form], tensors, strict=True)
    ]


def _suspects(stages: Sequence[Sequence[Input]], number: int) -> Iterator[tuple[Input, slice, int]]:
    """Each column that has this number from the start of some block, with its block's tensors."""
    start = 0
    for stage in stages:
        firsts = [0, *accumulate(len(block.columns) for block in stage)]
        for block, first in zip(stage, firsts, strict=False):
            span = slice(start, start := start + block.tensor_count)
            for index in range(len(block.columns)):
                if first + index - number in firsts:
                    yield block, span, index


def blamed_column(
    run: Callable[..., Any],
    stages: Sequence[Sequence[Input]],
    tensors: Sequence[Tensor],
    fault: CellFault,
) -> Column | None:
    """The column that made ``run(*tensors)`` fail with this fault."""
    suspects = list(_suspects(stages, fault.column))
    tensors = list(tensors)
    # From the last operator back: one that minds a blank must not hide the fault, and only an
    # operator that runs before the guilty one could.
    for block, span, index in reversed(suspects):
        tensors[span] = _blanked(block.form, tensors[span], index)
        try:
            run(*tensors)
        except RuntimeError as error:
            if cell_fault(error) == fault:
                continue
        return block.columns[index]
    return None
