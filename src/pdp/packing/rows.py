"""Packs one row of plain Python values without going through Arrow."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, from_numpy

from pdp.packing.inputs import Form, Input

_PLAIN_NUMBERS = {float, int, bool, type(None)}
_TEXT, _LISTS, _INTEGERS = {str, type(None)}, {list, type(None)}, {int}
_FLOAT64, _INT32, _UINT8 = map(np.dtype, ("float64", "int32", "uint8"))

Array = NDArray[Any]


class _NotPlainError(Exception):
    """A value that only the general packer can read, or explain."""


def is_sequence(value: object) -> bool:
    """Whether a value holds other values."""
    if type(value) in _PLAIN_NUMBERS or isinstance(value, (str, bytes, bytearray)):
        return False
    if getattr(value, "ndim", 1) == 0:
        return False
    return hasattr(value, "__iter__") or hasattr(value, "__dlpack__")


def _spell(value: object) -> str:
    if type(value) is int:
        return str(value)
    if type(value) is bool:
        return "true" if value else "false"
    raise _NotPlainError


def _reals(values: Sequence[Any]) -> Array:
    if not _PLAIN_NUMBERS.issuperset(map(type, values)):
        raise _NotPlainError
    return np.array(values, _FLOAT64)  # None becomes NaN.


def _texts(values: Sequence[Any]) -> tuple[Tensor, Array]:
    if not _TEXT.issuperset(map(type, values)):
        values = [v if type(v) is str or v is None else _spell(v) for v in values]
    joined = "".join(filter(None, values))
    if joined.isascii():
        lengths = [-1 if text is None else len(text) for text in values]
    else:
        lengths = [-1 if text is None else len(text.encode()) for text in values]
    data = np.frombuffer(bytearray(joined, "utf-8"), _UINT8)
    return from_numpy(data), np.array(lengths, _INT32)


def _column(array: Array) -> Tensor:
    return from_numpy(array.reshape(-1, 1))


def _lists(values: Sequence[Any]) -> tuple[Tensor, list[Any]]:
    if not _LISTS.issuperset(map(type, values)):
        raise _NotPlainError
    counts = np.array([len(value or ()) for value in values], _INT32)
    return _column(counts), list(chain.from_iterable(filter(None, values)))


def _number(values: Sequence[Any]) -> tuple[Tensor, ...]:
    return (_column(_reals(values)),)


def _exact(values: Sequence[Any]) -> tuple[Tensor, ...]:
    reals = _column(_reals(values))
    whole = [
        0 if v is None or (type(v) is float and not abs(v) < 2**53) else int(v) for v in values
    ]
    return reals, _column(np.array(whole, np.int64))


def _text(values: Sequence[Any]) -> tuple[Tensor, ...]:
    data, lengths = _texts(values)
    return data, _column(lengths)


def _text_list(values: Sequence[Any]) -> tuple[Tensor, ...]:
    counts, items = _lists(values)
    data, lengths = _texts(
        list(map(str, items)) if _INTEGERS.issuperset(map(type, items)) else items
    )
    return counts, data, from_numpy(lengths)


def _number_list(values: Sequence[Any]) -> tuple[Tensor, ...]:
    counts, items = _lists(values)
    return counts, from_numpy(_reals(items))


def _position(values: Sequence[Any]) -> tuple[Tensor, ...]:
    return (from_numpy(np.array([-1], np.int64)),)


_PACKERS: dict[Form, Callable[[Sequence[Any]], tuple[Tensor, ...]]] = {
    Form.NUMBER: _number,
    Form.EXACT: _exact,
    Form.TEXT: _text,
    Form.TEXT_LIST: _text_list,
    Form.NUMBER_LIST: _number_list,
    Form.POSITION: _position,
}


class RowPacker:
    """Gives what the Arrow packer would give for a row of str, int, float, bool, None and lists."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._blocks = [(_PACKERS[b.form], [c.name for c in b.columns]) for b in inputs]

    def __call__(self, row: Mapping[str, Any]) -> list[Tensor] | None:
        """The tensors, or None if the row lacks a column or has a value of another type."""
        tensors: list[Tensor] = []
        try:
            for pack, names in self._blocks:
                tensors += pack([row[name] for name in names])
        except (_NotPlainError, KeyError, OverflowError, ValueError):
            return None
        return tensors
