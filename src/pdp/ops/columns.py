"""Joining the outputs of several operators."""

import torch
from torch import Tensor
from torch.library import register_fake

import pdp.ops.library  # noqa: F401


def join_columns(parts: list[Tensor], runs: Tensor, width: int) -> Tensor:
    """Runs of columns side by side. Each row of ``runs`` is a part, a first column and a width."""
    return torch.ops.pdp.join_columns.default(parts, runs, width)


@register_fake("pdp::join_columns")
def _(parts: list[Tensor], runs: Tensor, width: int) -> Tensor:
    return parts[0].new_empty((parts[0].shape[0], width))
