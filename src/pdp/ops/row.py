"""Runs the kernels on one row of plain Python values, without the cost of operator calls."""

import ctypes
from collections.abc import Sequence
from ctypes import c_void_p, py_object
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor, empty_like

from pdp.ops.library import PATH
from pdp.schema import Output

# As Python in csrc/kernels/python_values.h. All of these are in CPython's stable ABI.
_FUNCTIONS = (
    "PyDict_GetItem",
    "PyObject_Type",
    "Py_DecRef",
    "PyFloat_AsDouble",
    "PyLong_AsLongLongAndOverflow",
    "PyUnicode_AsUTF8AndSize",
    "PyList_Size",
    "PyList_GetItem",
    "PyByteArray_Resize",
    "PyByteArray_AsString",
    "PyErr_Clear",
)
_ADDRESSES = [ctypes.cast(ctypes.pythonapi[name], c_void_p).value for name in _FUNCTIONS]
_ADDRESSES += map(id, (None, True, float, int, bool, str, list))
_PYTHON = (c_void_p * len(_ADDRESSES))(*_ADDRESSES)

# Unlike CDLL, this keeps the interpreter's lock during a call.
_run_row = ctypes.PyDLL(PATH).pdp_run_row
_run_row.argtypes = (c_void_p, py_object, c_void_p, c_void_p, c_void_p, py_object)

_MOST_COLUMNS, _MOST_TENSORS = 2, 5
_MOST_COPIED_BYTES = 1 << 16


class Kernel(IntEnum):
    """What a step does, and the fitted tensors that it takes.

    Attributes:
        NUMBER: A row of the plan of ``transform_numbers``, and the knots.
        BIN: The edges.
        LOOKUP: ``Tables`` with one row of plan.
        LIST: The same, for each item of a list.
        TEXT: ``Tables``, and a row of the settings of ``text_ids``.
        DATE: ``DateRules`` for one or two columns, and the plan and tables of ``date_parts``.
    """

    NUMBER = 0
    BIN = 1
    LOOKUP = 2
    LIST = 3
    TEXT = 4
    DATE = 5


class RowStep(NamedTuple):
    """How one feature of a row is computed. ``limit`` is as ``trim_lists`` takes it."""

    kernel: Kernel
    columns: Sequence[str]
    fitted: Sequence[Tensor]
    limit: int = 0


class RowProgram:
    """Runs steps in order. An id whose output is dense is written one-hot."""

    def __init__(self, steps: Sequence[RowStep], outputs: Sequence[Output]) -> None:
        dense = [output.width if output.kind == "dense" else 0 for output in outputs]
        kinds = [output.kind for output in outputs]
        self._widths = sum(dense), kinds.count("id"), kinds.count("jagged")
        self._dense = torch.empty((1, self._widths[0]), dtype=torch.float32, device="cpu")
        self._ids = torch.empty((1, self._widths[1]), dtype=torch.int64, device="cpu")
        self._counts = torch.empty(self._widths[2], dtype=torch.int32, device="cpu")
        # A tensor's memory moves when it is shared with another process. So small ones are copied,
        # and the addresses of the others are checked at every call.
        given = {id(tensor): tensor for step in steps for tensor in step.fitted}
        held = {key: _held(tensor) for key, tensor in given.items()}
        self._watched = [tensor for key, tensor in held.items() if tensor is given[key]]
        self._steps = [
            (step._replace(fitted=[held[id(tensor)] for tensor in step.fitted]), width)
            for step, width in zip(steps, dense, strict=True)
        ]
        self._names = [[str(name) for name in step.columns] for step in steps]
        self._linked = self._link()

    def _link(self) -> tuple[list[int], Any, Any]:
        """The watched addresses, and the ``Program`` of csrc/ops/row.cpp with its steps."""
        words: list[int] = []
        for (step, width), names in zip(self._steps, self._names, strict=True):
            fitted = [word for tensor in step.fitted for word in (tensor.data_ptr(), tensor.nbytes)]
            words += [step.kernel, step.limit, width]
            words += [*map(id, names), *[0] * (_MOST_COLUMNS - len(names))]
            words += fitted + [0] * (2 * _MOST_TENSORS - len(fitted))
        steps = (c_void_p * len(words))(*words)
        head = ctypes.addressof(_PYTHON), ctypes.addressof(steps), len(self._steps), *self._widths
        return list(map(Tensor.data_ptr, self._watched)), (c_void_p * len(head))(*head), steps

    def __call__(self, row: dict[str, Any]) -> tuple[Tensor, Tensor, Any, Any] | None:
        """Dense columns, ids, and the items and counts of any lists. None declines the row."""
        linked = self._linked
        if list(map(Tensor.data_ptr, self._watched)) != linked[0]:
            linked = self._linked = self._link()
        dense, ids, items = empty_like(self._dense), empty_like(self._ids), bytearray()
        counts = empty_like(self._counts) if self._widths[2] else None
        place = None if counts is None else counts.data_ptr()
        if not _run_row(linked[1], row, dense.data_ptr(), ids.data_ptr(), place, items):
            return None
        if counts is None:
            return dense, ids, None, None
        values = torch.frombuffer(items, dtype=torch.int64) if items else ids.new_empty(0)
        return dense, ids, values, counts


def _held(tensor: Tensor) -> Tensor:
    large = tensor.nbytes > _MOST_COPIED_BYTES and tensor.is_contiguous()
    return tensor if large else tensor.clone(memory_format=torch.contiguous_format)
