"""Operators on packed lists: ``counts`` int32 ``[C, B]``, and all items end to end."""

import torch
from torch import Tensor
from torch.library import register_fake

from pdp.ops.library import unknown_size

_ops = torch.ops.pdp


def trim_lists(counts: Tensor, items: Tensor, limits: list[int]) -> tuple[Tensor, Tensor]:
    """The new counts and the indexes of the items kept: the first n, the last -n, or all for 0."""
    return _ops.trim_lists.default(counts, items, limits)


def align_weights(
    counts: Tensor, items: Tensor, weight_counts: Tensor, weights: Tensor, sources: list[int]
) -> Tensor:
    """A float32 weight per item, from each column's source among the weights, or 1 for -1."""
    return _ops.align_weights.default(counts, items, weight_counts, weights, sources)


def stack_lists(counts: Tensor, values: Tensor, sizes: list[int]) -> Tensor:
    """Lists of fixed sizes side by side, as float32. An empty list becomes zeros."""
    return _ops.stack_lists.default(counts, values, sizes)


def multi_hot(
    counts: Tensor, ids: Tensor, weights: Tensor | None, widths: list[int], first_id: int
) -> Tensor:
    """float32 ``[B, sum(widths)]``: 1 where an id occurs, or the sum of its weights."""
    return _ops.multi_hot.default(counts, ids, weights, widths, first_id)


@register_fake("pdp::trim_lists")
def _(counts: Tensor, items: Tensor, limits: list[int]) -> tuple[Tensor, Tensor]:
    return counts.new_empty(counts.shape), counts.new_empty(unknown_size(), dtype=torch.int64)


@register_fake("pdp::align_weights")
def _(counts: Tensor, items: Tensor, *rest: object) -> Tensor:
    return counts.new_empty(items.numel(), dtype=torch.float32)


@register_fake("pdp::stack_lists")
def _(counts: Tensor, values: Tensor, sizes: list[int]) -> Tensor:
    return values.new_empty((counts.shape[1], sum(sizes)), dtype=torch.float32)


@register_fake("pdp::multi_hot")
def _(counts: Tensor, ids: Tensor, weights: object, widths: list[int], first_id: int) -> Tensor:
    return ids.new_empty((counts.shape[1], sum(widths)), dtype=torch.float32)
