"""Runs many features in one native call, from raw cells to their places in a batch.

Its steps use the operators' own kernels, without packed tensors between them. The structures here
are those of csrc/kernels/steps.h.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p, py_object
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import torch
from torch import Tensor, empty_like

from pdp.ops.library import PATH, native
from pdp.ops.pack import arrow_stream, raise_message
from pdp.ops.recycling import lasting_output
from pdp.schema import Output

# The kinds of output that a step can have.
TARGETS = ("dense", "id", "jagged")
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


class RawColumn(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def separator(self) -> str | None: ...


class Step(NamedTuple):
    """How one feature is computed. An id whose output is dense is written one-hot.

    ``limit`` is as ``trim_lists`` takes it.
    """

    kernel: Kernel
    columns: Sequence[RawColumn]
    fitted: Sequence[Tensor]
    limit: int = 0


# Dense columns, ids, and, if there are lists, their items and their counts ``[K * B]``.
Written = tuple[Tensor, Tensor, Any, Any]


class _Column(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("separator", c_char_p), ("key", py_object), ("index", c_int64))


class _Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class _Step(ctypes.Structure):
    _fields_ = (
        *[(name, c_int64) for name in ("kernel", "target", "place", "width", "limit", "count")],
        ("columns", _Column * 2),
        ("fitted", _Bytes * 5),
    )


class _Program(ctypes.Structure):
    _fields_ = (("steps", ctypes.POINTER(_Step)), ("count", c_int64), ("widths", c_int64 * 3))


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

# Unlike CDLL, PyDLL keeps the interpreter's lock during a call.
_run_row = ctypes.PyDLL(PATH).pdp_run_row
_run_row.argtypes = (c_void_p, c_void_p, py_object, c_void_p, c_void_p, c_void_p, py_object)
_run_table, _take, _free = native.pdp_table_run, native.pdp_table_take_items, native.pdp_table_free
_run_table.argtypes = (c_void_p, c_void_p, c_int64, *[c_void_p] * 5)
_take.argtypes, _free.argtypes = (c_void_p, c_void_p), (c_void_p,)
_run_table.restype, _take.restype, _free.restype = c_char_p, c_char_p, None


class Program:
    """Runs a step for each output. Many threads may call it at once.

    Attributes:
        columns: The steps' columns, as a fault in a cell numbers them.
    """

    def __init__(self, steps: Sequence[Step], outputs: Sequence[Output]) -> None:
        self.columns: list[Any] = []
        self._widths = [0] * len(TARGETS)
        # A tensor's memory moves when it is shared with another process. So small ones are copied,
        # and the addresses of the others are checked at every call.
        given = {id(tensor): tensor for step in steps for tensor in step.fitted}
        held = {key: _held(tensor) for key, tensor in given.items()}
        self._watched = [tensor for key, tensor in held.items() if tensor is given[key]]
        self._steps = []
        targets = [TARGETS.index(output.kind) for output in outputs]
        for index in sorted(range(len(steps)), key=targets.__getitem__):
            step, target = steps[index], targets[index]
            width = outputs[index].width if outputs[index].kind == "dense" else 1
            numbers = (step.kernel, target, self._widths[target], width, step.limit)
            columns = tuple(
                (c.name.encode(), (c.separator or "").encode(), str(c.name), at)
                for at, c in enumerate(step.columns, len(self.columns))
            )
            self._steps.append((numbers, columns, [held[id(tensor)] for tensor in step.fitted]))
            self._widths[target] += width
            self.columns += step.columns
        self._row = self._allocate(1)
        self._linked = self._link()

    def _link(self) -> tuple[list[int], Any]:
        steps = [
            _Step(*numbers, len(columns), columns, tuple((t.data_ptr(), t.nbytes) for t in fitted))
            for numbers, columns, fitted in self._steps
        ]
        program = _Program((_Step * len(steps))(*steps), len(steps), tuple(self._widths))
        return list(map(Tensor.data_ptr, self._watched)), byref(program)

    def _native(self) -> Any:
        linked = self._linked
        if list(map(Tensor.data_ptr, self._watched)) != linked[0]:
            linked = self._linked = self._link()
        return linked[1]

    def _allocate(self, rows: int) -> tuple[Tensor, Tensor, Tensor | None]:
        dense, ids, lists = self._widths
        counts = lasting_output((lists * rows,), torch.int32) if lists else None
        return (
            lasting_output((rows, dense), torch.float32),
            lasting_output((rows, ids), torch.int64),
            counts,
        )

    def run_row(self, row: dict[str, Any]) -> Written | None:
        """None if a value is bad, or is not None, a str, int, float or bool, or a list of those."""
        dense, ids, counts = self._row
        dense, ids, items, place = empty_like(dense), empty_like(ids), bytearray(), None
        if counts is not None:
            place = (counts := empty_like(counts)).data_ptr()
        if not _run_row(
            self._native(), _PYTHON, row, dense.data_ptr(), ids.data_ptr(), place, items
        ):
            return None
        if counts is None:
            return dense, ids, None, None
        values = torch.frombuffer(items, dtype=torch.int64) if items else ids.new_empty(0)
        return dense, ids, values, counts

    def run_table(self, table: pa.Table | pa.RecordBatch) -> Written:
        """A bad cell is a ``RuntimeError`` that ``cell_fault`` reads."""
        rows, program, items = table.num_rows, self._native(), None
        _owner, stream = arrow_stream(table)
        dense, ids, counts = self._allocate(rows)
        places = dense.data_ptr(), ids.data_ptr(), None if counts is None else counts.data_ptr()
        size, job = c_int64(), c_void_p()
        try:
            raise_message(_run_table(program, stream, rows, *places, byref(size), byref(job)))
            if job:
                items = lasting_output((size.value,), torch.int64)
                raise_message(_take(job, items.data_ptr()))
        finally:
            if job:
                _free(job)
        return dense, ids, items, counts


def _held(tensor: Tensor) -> Tensor:
    large = tensor.nbytes > _MOST_COPIED_BYTES and tensor.is_contiguous()
    return tensor if large else tensor.clone(memory_format=torch.contiguous_format)
