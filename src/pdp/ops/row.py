"""Calls the kernels for one row of plain Python values, without the cost of an operator call."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p, py_object
from typing import Any

import torch
from torch import Tensor

from pdp.ops.library import PATH

# As Python in csrc/ops/row.cpp. All of these are in CPython's stable ABI.
_FUNCTIONS = (
    "PyDict_GetItem",
    "PyObject_Type",
    "Py_DecRef",
    "PyFloat_AsDouble",
    "PyLong_AsLongLongAndOverflow",
    "PyUnicode_AsUTF8AndSize",
    "PyErr_Clear",
)
_ADDRESSES = [ctypes.cast(ctypes.pythonapi[name], c_void_p).value for name in _FUNCTIONS]
_ADDRESSES += map(id, (None, True, float, int, bool, str))
_PYTHON = (c_void_p * len(_ADDRESSES))(*_ADDRESSES)

# Unlike CDLL, this keeps the interpreter's lock during a call.
_library = ctypes.PyDLL(PATH)
_KERNELS = {torch.float32: _library.pdp_row_numbers, torch.int64: _library.pdp_row_lookup}
for _kernel in _KERNELS.values():
    _kernel.argtypes = (c_void_p, py_object, c_void_p, c_int64)


class RowKernel:
    """What ``transform_numbers`` (float32) or ``lookup`` (int64) gives for one row.

    ``fitted`` are the operator's tensors after its packed input, with a row of plan per name.
    """

    def __init__(
        self, dtype: torch.dtype, width: int, names: Sequence[str], fitted: Sequence[Tensor]
    ) -> None:
        assert len(names) == len(fitted[0])
        self._kernel, self._width = _KERNELS[dtype], width
        self._like = torch.empty((1, width), dtype=dtype, device="cpu")
        keys: list[Any] = [str(name) for name in names]
        self._names = (py_object * len(keys))(*keys)
        self._fitted = [tensor.contiguous() for tensor in fitted]
        self._addresses: list[int] = []
        self._job: Any = None

    def __call__(self, row: dict[str, Any]) -> Tensor | None:
        """``[1, width]``, or None if the row needs the general path."""
        # A tensor's memory moves when it is shared with another process.
        addresses = list(map(Tensor.data_ptr, self._fitted))
        if addresses != self._addresses:
            fields = [ctypes.addressof(_PYTHON), ctypes.addressof(self._names)]
            fields += [field for t in self._fitted for field in (t.data_ptr(), t.nbytes)]
            self._job, self._addresses = (c_void_p * len(fields))(*fields), addresses
        out = torch.empty_like(self._like)
        return out if self._kernel(self._job, row, out.data_ptr(), self._width) else None
