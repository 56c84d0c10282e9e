"""Operators on jagged and keyed tensors: native on the CPU, plain torch on other devices.

Values may have any dtype and trailing dimensions. Offsets and row numbers are int64. Where there
are several keys, all rows of one key come before those of the next.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from pdp.tensors import operator_rules  # noqa: F401 (loads the library, registers fakes and gradients)
from pdp.tensors import portable_operators as portable

_offsets = torch.ops.pdp.jagged_offsets.default
_take = torch.ops.pdp.jagged_take.default
_cat = torch.ops.pdp.jagged_cat.default
_pad = torch.ops.pdp.jagged_pad.default
_unpad = torch.ops.pdp.jagged_unpad.default
_sum = torch.ops.pdp.jagged_sum.default
_max = torch.ops.pdp.jagged_max.default
_take_dense = torch.ops.pdp.take_dense.default
_join_columns = torch.ops.pdp.join_columns.default

_use_native = True


@contextmanager
def portable_only() -> Iterator[None]:
    """Uses plain torch operations on the CPU too, as a graph that runs without pdp needs."""
    global _use_native
    before, _use_native = _use_native, False
    try:
        yield
    finally:
        _use_native = before


def _native(tensor: Tensor) -> bool:
    return _use_native and tensor.is_cpu


def offsets_of(lengths: Tensor) -> Tensor:
    """0, and then the running sum of int32 or int64 lengths."""
    return _offsets(lengths) if _native(lengths) else portable.offsets_of(lengths)


def take(
    values: Tensor,
    offsets: Tensor,
    index: Tensor,
    keys: int,
    total: int | None = None,
    *,
    wide: bool = True,
) -> tuple[Tensor, Tensor]:
    """The values and lengths of the rows of ``index``, under each key in turn.

    Args:
        values: ``[N, ...]``.
        offsets: ``[keys * B + 1]``.
        index: Row numbers from ``-B`` to ``B - 1``.
        keys: How many keys there are.
        total: The number of values taken, if it is known. It spares a wait for the device.
        wide: Whether the lengths are int64 and not int32.
    """
    if not _native(values):
        taken, lengths = portable.take(values, offsets, index, keys, total)
        return taken, lengths if wide else lengths.int()
    taken, lengths = _take(values, offsets, index, keys, wide)
    if total is not None:
        torch._check(taken.shape[0] == total)
    return taken, lengths


def cat(values: Sequence[Tensor], lengths: Sequence[Tensor], keys: int) -> Tensor:
    """The values of several batches as those of one: by key first, and then by batch."""
    return (_cat if _native(values[0]) else portable.cat)(values, lengths, keys)


def pad(values: Tensor, offsets: Tensor, length: int, fill: Tensor) -> Tensor:
    """``[B, length, ...]``: each row cut to that length, or filled up with the scalar ``fill``."""
    return (_pad if _native(values) else portable.pad)(values, offsets, length, fill)


def unpad(padded: Tensor, offsets: Tensor, total: int) -> Tensor:
    """The ``total`` values of padded rows. Those beyond the padded length are 0."""
    return (_unpad if _native(padded) else portable.unpad)(padded, offsets, total)


def sum_rows(values: Tensor, offsets: Tensor) -> Tensor:
    """Each row's sum, for float32, float64 or int64 values."""
    return (_sum if _native(values) else portable.sum_rows)(values, offsets)


def max_rows(values: Tensor, offsets: Tensor) -> Tensor:
    """Each row's maximum, or 0 if it is empty, for float32, float64 or int64 values."""
    return _max(values, offsets)[0] if _native(values) else portable.max_rows(values, offsets)


def take_dense(tensors: Sequence[Tensor], index: Tensor) -> list[Tensor]:
    """The rows of ``index`` from each of several dense tensors."""
    return (_take_dense if _native(index) else portable.take_dense)(tensors, index)


def join_columns(tensors: Sequence[Tensor], ranges: Sequence[int]) -> Tensor:
    """Runs of columns side by side. Three numbers give each: its tensor, start and width."""
    return (_join_columns if _native(tensors[0]) else portable.join_columns)(tensors, ranges)
