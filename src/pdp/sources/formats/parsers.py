"""Calls the native parsers of CSV, JSON Lines and TFRecord, and wraps their results for Arrow."""

import enum
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pdp.ops.faults import Cause, cell_fault
from pdp.ops.shapes import unknown_size
from pdp.sources.marks import NumberMarks

_ops = torch.ops.pdp


class ParseError(Exception):
    """A parser refused its input. The message says what is wrong there.

    Attributes:
        position: The offset of the bad row in a block of bytes, or the index of a bad cell.
        is_limit: Whether the row is sound but past a limit, so that it may not be skipped.
    """

    def __init__(self, position: int, problem: str, is_limit: bool) -> None:
        super().__init__(problem)
        self.position, self.is_limit = position, is_limit


def _parsed(operator: Any, *arguments: Any) -> Any:
    """Calls a parser that can refuse its input."""
    try:
        return operator(*arguments)
    except RuntimeError as error:
        if (fault := cell_fault(error)) is None:
            raise
        raise ParseError(fault.row, fault.problem, fault.cause == Cause.PAST_LIMIT) from None


class Kind(enum.IntFlag):
    """The types that occur among the items of a column of records."""

    TEXT = 1
    INTEGER = 2
    REAL = 4
    BOOLEAN = 8
    LONG_INTEGER = 16
    LIST = 32


class SampleRow(NamedTuple):
    """A row, with its position and that of the next row. A broken quote leaves it no cells."""

    start: int
    stop: int
    cells: list[str]


class Escape(enum.IntEnum):
    """What a backslash does. csrc/formats/dialect.h explains each."""

    NONE = 0
    QUOTED = enum.auto()
    ALL = enum.auto()
    IF_NEEDED = enum.auto()


class Dialect(NamedTuple):
    """How a delimited file writes its cells. csrc/formats/dialect.h explains the fields."""

    delimiter: str
    quote: str = '"'
    escape: Escape = Escape.NONE
    aligned: bool = False
    loose_quotes: bool = False
    bare_na: bool = False

    def tensor(self) -> Tensor:
        return _tensor(bytearray([_code(self.quote), *self[2:], *self.delimiter.encode()]))


# Every line is a row.
LINES = Dialect(",", quote="")


class CsvTable(NamedTuple):
    """What the rows below the header look like. csrc/formats/csv.h explains the fields."""

    width: int
    used: int
    headers: Sequence[bytes] = ()
    comments: bool = False
    numeric: Sequence[int] = ()


class Items(NamedTuple):
    """A column of records.

    Attributes:
        data: The bytes of all its items.
        offsets: Where each item starts, then where the last ends.
        valid: Whether each item is not null.
        lengths: How many items each row has, or -1 where it has no value.
    """

    kinds: Kind
    data: pa.Buffer
    offsets: np.ndarray
    valid: np.ndarray
    lengths: np.ndarray


class Records(NamedTuple):
    """A block of records. ``keys`` maps each key to whether it ever held several values.

    In JSON, that is whether it held an object.
    """

    columns: list[Items]
    rows: int
    skipped: int
    keys: dict[str, bool]


def _tensor(data: Any, dtype: torch.dtype = torch.uint8) -> Tensor:
    """Wraps a buffer as a tensor, which the operators only read."""
    view = memoryview(data)
    if not view.nbytes:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(view) if view.readonly else view, dtype=dtype)


def _cells(cells: pa.StringArray) -> tuple[Tensor, Tensor]:
    _, offsets, data = cells.buffers()
    ends = _tensor(offsets, torch.int32)[cells.offset : cells.offset + len(cells) + 1]
    return _tensor(data or b""), ends


def _strings(data: Tensor, offsets: Tensor) -> list[bytes]:
    joined = data.numpy().tobytes()
    return [joined[start:stop] for start, stop in pairwise(offsets.tolist())]


def _code(mark: str) -> int:
    return ord(mark) if mark else 0


def csv_cut(block: bytearray | memoryview, dialect: Dialect) -> int:
    """Returns the offset just past the last complete row in ``block``."""
    return int(_ops.csv_cut(_tensor(block), dialect.tensor()))


def csv_head(
    block: bytearray, dialect: Dialect, rows: int, encoding: str = "utf-8"
) -> list[SampleRow]:
    """Returns the first rows that are not blank, whatever their numbers of cells."""
    data, offsets, places = _ops.csv_head(_tensor(block), dialect.tensor(), rows)
    cells = (cell.decode(encoding, "replace") for cell in _strings(data, offsets))
    return [
        SampleRow(start, stop, [next(cells) for _ in range(count)])
        for start, stop, count in places.view(-1, 3).tolist()
    ]


def csv_widths(block: bytearray, dialect: Dialect) -> np.ndarray:
    """Returns the number of cells in each row that is not blank, or 0 if a quote is broken."""
    return _ops.csv_head(_tensor(block), dialect.tensor(), len(block))[2].numpy()[2::3]


def csv_block(
    block: bytearray, columns: Sequence[int], dialect: Dialect, table: CsvTable, *, skip_bad: bool
) -> tuple[list[pa.StringArray], int, int]:
    """Returns these columns of a block of UTF-8, and the numbers of rows read and skipped."""
    wanted, numeric = (
        torch.tensor(positions, dtype=torch.int64, device="cpu")
        for positions in (columns, table.numeric)
    )
    headers = _tensor(b"".join(line + b"\n" for line in table.headers))
    layout = (table.width, table.used, headers, table.comments, numeric)
    data, offsets, validity, counts = _parsed(
        _ops.csv_block, _tensor(block), wanted, dialect.tensor(), *layout, skip_bad
    )
    (rows, skipped), shared = counts.tolist(), pa.py_buffer(data.numpy())
    arrays = [
        pa.Array.from_buffers(pa.string(), rows, [pa.py_buffer(bits), pa.py_buffer(ends), shared])
        for bits, ends in zip(validity.numpy(), offsets.numpy(), strict=True)
    ]
    return arrays, rows, skipped


def has_number_marks(cells: pa.StringArray, *, dots: bool) -> bool:
    """Tests quickly whether cells may have marks. It is false for most plain numbers."""
    data, offsets = _cells(cells)
    ends = offsets.numpy()
    return bool(_ops.has_number_marks(data[ends[0] : ends[-1]], dots))


def number_forms(cells: pa.StringArray) -> np.ndarray:
    """Returns the ``NumberStyle`` of each cell."""
    return _ops.number_forms(*_cells(cells)).numpy()


def settle_number_marks(
    cells: pa.StringArray, decimal: str, thousands: str | None, read_with: NumberMarks | None
) -> pa.StringArray:
    """Rewrites numbers as csrc/formats/number_marks.h says. ``thousands=None`` is any mark."""
    marks = _code(decimal), -1 if thousands is None else _code(thousands)
    later = map(_code, read_with or ("", ""))
    data, offsets = _parsed(_ops.settle_number_marks, *_cells(cells), *marks, *later)
    buffers = [cells.is_valid().buffers()[1], *(pa.py_buffer(t.numpy()) for t in (offsets, data))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def plain_numbers(cells: pa.StringArray, marks: NumberMarks) -> pa.StringArray:
    """Rewrites the numbers that can be read with these marks as plain ones."""
    if not has_number_marks(cells, dots=marks.decimal == ","):
        return cells
    return settle_number_marks(cells, "", None, marks)


def json_lines(block: bytearray) -> bytearray:
    """Puts each object of an array or of indented JSON on one line, at the same offset."""
    return bytearray(_ops.json_lines(_tensor(block)).numpy())


def json_block(block: bytearray, columns: Sequence[str], skip_bad: bool) -> Records:
    """Parses these columns of a block of JSON Lines, with every item as text."""
    return _records(_ops.json_block, block, columns, skip_bad)


def tfrecord_cut(block: bytearray) -> int:
    """Returns the offset just past the last complete record in ``block``."""
    return int(_parsed(_ops.tfrecord_cut, _tensor(block)))


def tfrecord_block(block: bytearray, columns: Sequence[str], skip_bad: bool) -> Records:
    """Parses these columns of a block of records, with items of int64, float32 or bytes."""
    return _records(_ops.tfrecord_block, block, columns, skip_bad)


def _records(op: Any, block: bytearray, columns: Sequence[str], skip_bad: bool) -> Records:
    *parts, summary, key_data, key_offsets, many = _parsed(
        op, _tensor(block), *_cells(pa.array(columns, pa.string())), skip_bad
    )
    data, offsets, valid, lengths = (part.numpy() for part in parts)
    rows, skipped, *sizes = summary.tolist()
    found = []
    for kinds, count in zip(sizes[::2], sizes[1::2], strict=True):
        size = offsets[count]
        own = pa.py_buffer(data[:size]), offsets[: count + 1], valid[:count].view(bool)
        found.append(Items(Kind(kinds), *own, lengths[:rows]))
        data, offsets = data[size:], offsets[count + 1 :]
        valid, lengths = valid[count:], lengths[rows:]
    keys = (key.decode(errors="replace") for key in _strings(key_data, key_offsets))
    return Records(found, rows, skipped, dict(zip(keys, map(bool, many.tolist()), strict=True)))


def _unsized(like: Tensor, *dtypes: torch.dtype) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(unknown_size(), dtype=dtype) for dtype in dtypes)


def _fake_number(data: Tensor, *options: Any) -> Tensor:
    return data.new_empty(1, dtype=torch.int64)


def _fake_records(data: Tensor, names: Tensor, offsets: Tensor, skip: bool) -> tuple[Tensor, ...]:
    return (
        *_unsized(data, torch.uint8, torch.int32, torch.uint8, torch.int32),
        data.new_empty(2 * offsets.shape[0], dtype=torch.int64),
        *_unsized(data, torch.uint8, torch.int32, torch.uint8),
    )


for _name in ("csv_cut", "has_number_marks", "tfrecord_cut"):
    torch.library.register_fake(f"pdp::{_name}", _fake_number)
for _name in ("json_block", "tfrecord_block"):
    torch.library.register_fake(f"pdp::{_name}", _fake_records)


@torch.library.register_fake("pdp::json_lines")
def _(data: Tensor) -> Tensor:
    return torch.empty_like(data)


@torch.library.register_fake("pdp::csv_head")
def _(data: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return _unsized(data, torch.uint8, torch.int32, torch.int64)


@torch.library.register_fake("pdp::csv_block")
def _(data: Tensor, columns: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return (
        data.new_empty(unknown_size()),
        data.new_empty((columns.shape[0], unknown_size()), dtype=torch.int32),
        data.new_empty((columns.shape[0], unknown_size())),
        data.new_empty(2, dtype=torch.int64),
    )


@torch.library.register_fake("pdp::number_forms")
def _(data: Tensor, offsets: Tensor) -> Tensor:
    return data.new_empty(offsets.shape[0] - 1)


@torch.library.register_fake("pdp::settle_number_marks")
def _(data: Tensor, offsets: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return *_unsized(data, torch.uint8), offsets.new_empty(offsets.shape)
