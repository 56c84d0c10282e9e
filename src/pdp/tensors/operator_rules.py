"""The shapes and gradients of the native jagged operators, for tracing and for autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd, register_fake

from pdp.ops.shapes import unknown_size
from pdp.tensors.operators import cat_positions, positions, row_of_each_value, taken_ranges


def _like(values: Tensor, *leading: int, dtype: torch.dtype | None = None) -> Tensor:
    return values.new_empty((*leading, *values.shape[1:]), dtype=dtype)


@register_fake("pdp::jagged_offsets")
def _(lengths: Tensor) -> Tensor:
    return _like(lengths, lengths.shape[0] + 1, dtype=torch.int64)


@register_fake("pdp::jagged_take")
def _(values: Tensor, offsets: Tensor, index: Tensor, keys: int, wide: bool) -> tuple[Tensor, ...]:
    lengths = _like(index, keys * index.shape[0], dtype=torch.int64 if wide else torch.int32)
    return _like(values, unknown_size()), lengths


@register_fake("pdp::jagged_cat")
def _(values: list[Tensor], lengths: list[Tensor], keys: int) -> Tensor:
    return _like(values[0], sum(part.shape[0] for part in values))


@register_fake("pdp::jagged_pad")
def _(values: Tensor, offsets: Tensor, length: int, padding: Tensor) -> Tensor:
    return _like(values, offsets.shape[0] - 1, length)


@register_fake("pdp::jagged_unpad")
def _(padded: Tensor, offsets: Tensor, total: int) -> Tensor:
    return padded.new_empty((total, *padded.shape[2:]))


@register_fake("pdp::jagged_sum")
def _(values: Tensor, offsets: Tensor) -> Tensor:
    return _like(values, offsets.shape[0] - 1)


@register_fake("pdp::jagged_max")
def _(values: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    rows = offsets.shape[0] - 1
    return _like(values, rows), _like(values, rows, dtype=torch.int64)


@register_fake("pdp::take_dense")
def _(tensors: list[Tensor], index: Tensor) -> list[Tensor]:
    return [_like(tensor, index.shape[0]) for tensor in tensors]


@register_fake("pdp::join_columns")
def _(tensors: list[Tensor], ranges: list[int]) -> Tensor:
    first = tensors[0]
    return first.new_empty((first.shape[0], sum(ranges[2::3]), *first.shape[2:]))


def _added_at(places: Tensor, grad: Tensor, rows: int) -> Tensor:
    return grad.new_zeros((rows, *grad.shape[1:])).index_add(0, places, grad)


def _keep_offsets(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.shape = inputs[0].shape
    ctx.save_for_backward(inputs[1])


def _keep_for_take(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    values, offsets, index, ctx.keys, _ = inputs
    ctx.total, ctx.taken = values.shape[0], output[0].shape[0]
    ctx.save_for_backward(offsets, index)


def _take_backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    offsets, index = ctx.saved_tensors
    places = positions(*taken_ranges(offsets, index, ctx.keys), ctx.taken)
    return _added_at(places, grad, ctx.total), None, None, None, None


def _keep_for_cat(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    values, lengths, ctx.keys = inputs
    ctx.sizes = [part.shape[0] for part in values]
    ctx.save_for_backward(*lengths)


def _cat_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    places = cat_positions(ctx.saved_tensors, ctx.keys, grad.shape[0])
    parts = _added_at(places, grad, grad.shape[0]).split_with_sizes(ctx.sizes)
    return list(parts), [None] * len(parts), None


def _pad_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return torch.ops.pdp.jagged_unpad(grad, *ctx.saved_tensors, ctx.shape[0]), None, None, None


def _unpad_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    zero = grad.new_zeros(())
    return torch.ops.pdp.jagged_pad(grad, *ctx.saved_tensors, ctx.shape[1], zero), None, None


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    rows = row_of_each_value(ctx.saved_tensors[0], ctx.shape[0])
    return grad.index_select(0, rows), None


def _keep_for_max(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.total = inputs[0].shape[0]
    ctx.save_for_backward(output[1])


def _max_backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    # Empty rows point one past the last value.
    zeros = grad.new_zeros((ctx.total + 1, *grad.shape[1:]))
    return zeros.scatter_add(0, ctx.saved_tensors[0], grad).narrow(0, 0, ctx.total), None


def _keep_for_take_dense(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.rows = [tensor.shape[0] if tensor.requires_grad else None for tensor in inputs[0]]
    ctx.save_for_backward(inputs[1])
    idle = [out for out, rows in zip(output, ctx.rows, strict=True) if rows is None]
    ctx.mark_non_differentiable(*idle)


def _take_dense_backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    (index,) = ctx.saved_tensors
    return [
        None if rows is None else _added_at(torch.where(index < 0, index + rows, index), grad, rows)
        for grad, rows in zip(grads, ctx.rows, strict=True)
    ], None


def _keep_for_join(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.shapes, ctx.ranges = [tensor.shape for tensor in inputs[0]], inputs[1]


def _join_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    grads, ranges = [grad.new_zeros(shape) for shape in ctx.shapes], ctx.ranges
    pieces = grad.split_with_sizes(ranges[2::3], 1)
    for source, start, piece in zip(ranges[::3], ranges[1::3], pieces, strict=True):
        grads[source].narrow(1, start, piece.shape[1]).add_(piece)
    return grads, None


register_autograd("pdp::jagged_take", _take_backward, setup_context=_keep_for_take)
register_autograd("pdp::jagged_cat", _cat_backward, setup_context=_keep_for_cat)
register_autograd("pdp::jagged_pad", _pad_backward, setup_context=_keep_offsets)
register_autograd("pdp::jagged_unpad", _unpad_backward, setup_context=_keep_offsets)
register_autograd("pdp::jagged_sum", _sum_backward, setup_context=_keep_offsets)
register_autograd("pdp::jagged_max", _max_backward, setup_context=_keep_for_max)
register_autograd("pdp::take_dense", _take_dense_backward, setup_context=_keep_for_take_dense)
register_autograd("pdp::join_columns", _join_backward, setup_context=_keep_for_join)
