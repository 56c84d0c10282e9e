"""Packs tables and single rows for a list of inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from pdp.errors import DataError
from pdp.ops.faults import cell_fault
from pdp.ops.pack import TENSORS, ArrowPacker
from pdp.packing.inputs import Column, Form, Input
from pdp.packing.rows import RowPacker, is_sequence
from pdp.sources.dataset import Chunk, Dataset, Verbatim
from pdp.sources.memory.frames import dict_frame

# What reading an Arrow table natively may raise.
TABLE_ERRORS = (RuntimeError, pa.ArrowInvalid)


def cell_error(error: RuntimeError, columns: Sequence[Column], chunk: Chunk | None) -> Exception:
    """The error in the user's terms if it blames a cell of these columns, or else as it is."""
    fault = cell_fault(error)
    if fault is None or fault.column >= len(columns):
        return error
    column = columns[fault.column]
    who = f"Column {column.name!r}"
    if column.feature != column.name:
        who = f"Feature {column.feature!r}, column {column.name!r}"
    where = f"row {fault.row}" if chunk is None else chunk.place(fault.row)
    worded = DataError(f"{who}, {where}: {fault.problem}")
    worded.__suppress_context__ = True
    return worded


def table_error(error: Exception, columns: Sequence[Column], chunk: Chunk) -> Exception:
    """One of ``TABLE_ERRORS`` in the user's terms."""
    if isinstance(error, RuntimeError):
        return cell_error(error, columns, chunk)
    return DataError(f"The Arrow table is not valid: {error}")


class Packer:
    """Turns raw rows into the tensors of some inputs, all in one flat list.

    Attributes:
        inputs: What is packed.
        required: The columns that the data must have.
        pack_row: Packs one dict of plain Python values, or returns None for any other.
    """

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = tuple(inputs)
        self._columns = [column for block in inputs for column in block.columns]
        lists = (Form.TEXT_LIST, Form.NUMBER_LIST)
        scalars = [c for block in inputs if block.form not in lists for c in block.columns]
        self._scalars = [column.name for column in scalars]
        numbers = {column.name for column in scalars if not column.verbatim}
        names = {c.name: c.name if c.name in numbers else Verbatim(c.name) for c in self._columns}
        needed = {column.name for column in self._columns if not column.optional}
        self.required = [name for name in names.values() if name in needed]
        self._optional = [name for name in names.values() if name not in needed]
        self._arrow = ArrowPacker(
            [(block.form, [(c.name, c.separator) for c in block.columns]) for block in inputs]
        )
        self.pack_row = RowPacker(self.inputs)

    def columns(self, dataset: Dataset) -> list[str]:
        """The columns to read."""
        return self.required + [name for name in self._optional if dataset.has_column(name)]

    def pack(self, chunk: Chunk, positions: Tensor | None = None) -> list[Tensor]:
        """Packs a table that has the columns which ``columns`` named."""
        try:
            return self._arrow(chunk.table, positions)
        except TABLE_ERRORS as error:
            raise table_error(error, self._columns, chunk) from None

    def is_row(self, data: Mapping[Any, Any]) -> bool:
        """Whether a dict is one row, and not a dict of columns."""
        for name in self._scalars:
            if name in data:
                return not is_sequence(data[name])
        if not all(map(is_sequence, data.values())):
            return True
        # Only lists are left to judge by. A column of them holds lists, or text that spells them.
        for column in self._columns:
            cells = data.get(column.name, ())
            if not isinstance(cells, list | tuple):
                numbers = isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"
                return (numbers or isinstance(cells, Tensor)) and cells.ndim == 1
            for cell in cells:
                if isinstance(cell, str):
                    return column.separator is None and not cell.lstrip().startswith("[")
                if cell is not None and (is_sequence(cell) or cell == cell):
                    return not is_sequence(cell)
        # Empty lists are one row's, and lists of None are columns.
        return any(column.name in data and not data[column.name] for column in self._columns)

    def check(self, tensors: Sequence[Tensor]) -> None:
        """Refuses tensors that this packer could not have made."""
        expected = [dtype for block in self.inputs for _, dtype, _ in TENSORS[block.form]]
        found = [getattr(tensor, "dtype", type(tensor)) for tensor in tensors]
        if found != expected:
            raise DataError(
                f"Expected raw data, or the {len(expected)} tensors that pack() returns, of types "
                f"{expected}; got {found}. Pass tensors of your own in a dict of columns."
            )


def pack_values(values: Sequence[Any], form: Form, name: str) -> list[Tensor]:
    """Packs the values of an option as if they were a column."""
    packer = Packer([Input(form, (Column(name, name),))])
    return packer.pack(Chunk(dict_frame({name: list(values)}).table([name])))
