"""Packs one row of plain Python values without going through Arrow."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, frombuffer

from pdp.packing.inputs import Form, Input

_PLAIN_NUMBERS = {float, int, bool, type(None)}


class _NotPlainError(Exception):
    """A value that only the general packer can read, or explain."""


def is_sequence(value: object) -> bool:
    """Whether a value holds other values."""
    if isinstance(value, str | bytes | bytearray) or getattr(value, "ndim", 1) == 0:
        return False
    return hasattr(value, "__iter__") or hasattr(value, "__dlpack__")


def _flat(buffer: Any, dtype: torch.dtype) -> Tensor:
    return frombuffer(buffer, dtype=dtype) if buffer else torch.empty(0, dtype=dtype, device="cpu")


def _spell(value: object) -> str:
    if type(value) is int:
        return str(value)
    if type(value) is bool:
        return "true" if value else "false"
    raise _NotPlainError


def _reals(values: Sequence[Any]) -> Tensor:
    if not _PLAIN_NUMBERS.issuperset(map(type, values)):
        raise _NotPlainError
    return _flat(array("d", [math.nan if v is None else v for v in values]), torch.float64)


def _texts(values: Sequence[Any]) -> tuple[Tensor, Tensor]:
    texts = [v if type(v) is str or v is None else _spell(v) for v in values]
    joined = "".join(filter(None, texts))
    if joined.isascii():
        lengths = [-1 if text is None else len(text) for text in texts]
    else:
        lengths = [-1 if text is None else len(text.encode()) for text in texts]
    return _flat(bytearray(joined, "utf-8"), torch.uint8), _flat(array("i", lengths), torch.int32)


def _lists(values: Sequence[Any]) -> tuple[Tensor, list[Any]]:
    if any(type(value) is not list and value is not None for value in values):
        raise _NotPlainError
    counts = _flat(array("i", [len(value or ()) for value in values]), torch.int32)
    return counts.unsqueeze_(1), list(chain.from_iterable(filter(None, values)))


def _number(values: Sequence[Any]) -> tuple[Tensor, ...]:
    return (_reals(values).unsqueeze_(1),)


def _exact(values: Sequence[Any]) -> tuple[Tensor, ...]:
    reals = _reals(values).unsqueeze_(1)
    whole = [
        0 if v is None or (type(v) is float and not abs(v) < 2**53) else int(v) for v in values
    ]
    return reals, _flat(array("q", whole), torch.int64).unsqueeze_(1)


def _text(values: Sequence[Any]) -> tuple[Tensor, ...]:
    data, lengths = _texts(values)
    return data, lengths.unsqueeze_(1)


def _text_list(values: Sequence[Any]) -> tuple[Tensor, ...]:
    counts, items = _lists(values)
    return counts, *_texts(items)


def _number_list(values: Sequence[Any]) -> tuple[Tensor, ...]:
    counts, items = _lists(values)
    return counts, _reals(items)


def _position(values: Sequence[Any]) -> tuple[Tensor, ...]:
    return (_flat(array("q", [-1]), torch.int64),)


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
                tensors += pack(list(map(row.__getitem__, names)))
        except (_NotPlainError, KeyError, OverflowError, ValueError):
            return None
        return tensors
