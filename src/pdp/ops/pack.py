"""Calls the native packer, which reads Arrow memory through the C stream interface."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64, c_void_p
from enum import IntEnum

import pyarrow as pa
import torch
from torch import Tensor

from pdp.ops.library import empty_output, native


class Form(IntEnum):
    """How C columns of B rows are packed, and into which tensors.

    Attributes:
        NUMBER: ``values`` float64 ``[C, B]``, NaN where missing.
        EXACT: ``values`` as above, and ``integers`` int64 ``[C, B]``, exact for whole numbers.
        TEXT: ``data`` uint8 ``[N]``, the cells end to end, column by column, and ``lengths``
            int32 ``[C, B]``, -1 where missing. Numbers, truth values and dates are spelled out.
        TEXT_LIST: ``counts`` int32 ``[C, B]``, then ``data`` and ``lengths`` ``[M]`` of the items.
        NUMBER_LIST: ``counts`` int32 ``[C, B]``, and ``values`` float64 ``[M]``.
        POSITION: No columns. int64 ``[B]``: each training row's index in the fitted data, and -1
            for any other row.
    """

    NUMBER = 0
    EXACT = 1
    TEXT = 2
    TEXT_LIST = 3
    NUMBER_LIST = 4
    POSITION = 5


# Per form, each tensor's place in the C++ Destination, and what its shape follows.
_COUNTS, _BYTES = (0, torch.int32, "cells"), (1, torch.uint8, "bytes")
TENSORS = {
    Form.NUMBER: ((3, torch.float64, "cells"),),
    Form.EXACT: ((3, torch.float64, "cells"), (4, torch.int64, "cells")),
    Form.TEXT: (_BYTES, (2, torch.int32, "cells")),
    Form.TEXT_LIST: (_COUNTS, _BYTES, (2, torch.int32, "items")),
    Form.NUMBER_LIST: (_COUNTS, (3, torch.float64, "items")),
    Form.POSITION: ((None, torch.int64, "rows"),),
}


class _Request(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("separator", c_char_p), ("form", c_int64), ("block", c_int64))


_measure, _fill, _free = native.pdp_pack_measure, native.pdp_pack_fill, native.pdp_pack_free
_measure.argtypes = (c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_void_p)
_fill.argtypes = (c_void_p, c_void_p)
_measure.restype = _fill.restype = c_char_p
_free.argtypes, _free.restype = (c_void_p,), None
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

Block = tuple[Form, Sequence[tuple[str, str | None]]]


def arrow_stream(table: pa.Table | pa.RecordBatch) -> tuple[object, int]:
    """The owner of a C stream of the table, and the stream's address."""
    # The C interface carries no buffer sizes, so Arrow has to vouch for them.
    table.validate()
    owner = table.__arrow_c_stream__()
    return owner, _capsule_pointer(owner, b"arrow_array_stream")


def raise_message(message: bytes | None) -> None:
    """Raises the error that a C function returned, if any."""
    if message is not None:
        raise RuntimeError(message.decode(errors="replace"))


def _unplaced(rows: int) -> Tensor:
    return torch.full((rows,), -1, device="cpu")


class ArrowPacker:
    """Packs blocks of columns, each given as a name and a list separator, in two native calls.

    A bad cell is a ``RuntimeError`` that ``cell_fault`` reads. An absent column is all missing.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        requests = [
            _Request(name.encode(), (separator or "").encode(), form, index)
            for index, (form, columns) in enumerate(blocks)
            for name, separator in columns
        ]
        self._requests = (_Request * len(requests))(*requests)
        self._sizes = c_int64 * (2 * len(blocks))
        self._pointers = c_void_p * (5 * len(blocks))

    def __reduce__(self) -> tuple[type, tuple[Sequence[Block]]]:
        return ArrowPacker, (self._blocks,)

    def __call__(self, table: pa.Table | pa.RecordBatch, positions: Tensor | None) -> list[Tensor]:
        _owner, stream = arrow_stream(table)
        sizes, rows, job, requests = self._sizes(), c_int64(), c_void_p(), self._requests
        try:
            raise_message(_measure(stream, requests, len(requests), sizes, byref(rows), byref(job)))
            tensors, pointers = self._allocate(rows.value, sizes[:], positions)
            raise_message(_fill(job, pointers))
        finally:
            _free(job)
        return tensors

    def _allocate(
        self, rows: int, sizes: list[int], positions: Tensor | None
    ) -> tuple[list[Tensor], object]:
        tensors: list[Tensor] = []
        pointers = self._pointers()
        for index, (form, columns) in enumerate(self._blocks):
            shapes = {
                "cells": (len(columns), rows),
                "bytes": (sizes[2 * index],),
                "items": (sizes[2 * index + 1],),
            }
            for place, dtype, follows in TENSORS[form]:
                if place is None:
                    tensors.append(_unplaced(rows) if positions is None else positions)
                else:
                    tensors.append(empty_output(shapes[follows], dtype))
                    pointers[5 * index + place] = tensors[-1].data_ptr()
        return tensors, pointers
