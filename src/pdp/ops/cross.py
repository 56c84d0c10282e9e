"""Keys made of several columns, and the folds of target encoding."""

import re
from typing import NamedTuple

from torch import Tensor, ops
from torch.library import register_fake

from pdp.ops.library import unknown_size

_join_keys, _assign_folds = ops.pdp.join_keys.default, ops.pdp.assign_folds.default

# What a part of a key is made from.
TEXT, RESPELLED_TEXT, BIN = range(3)

# Parts are joined by 0x1F, and a missing one is 0x1E. In a value, 0x1D precedes these and itself.
_PART = re.compile(rb"(\x1e|(?:\x1d.|[^\x1d-\x1f])*)\x1f", re.DOTALL)
_ESCAPED = re.compile(rb"\x1d(.)", re.DOTALL)


class FoldPlan(NamedTuple):
    """How rows are dealt to folds: by their positions, or by the column ``given``."""

    folds: int = 0
    seed: int = 0
    given: int = -1


def join_keys(
    data: Tensor, lengths: Tensor, bins: Tensor | None, parts: Tensor, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """Packed text with a column per key, which joins the next ``sizes[k]`` parts.

    Each row of ``parts`` is a kind and a column, of the text or of the ids ``bins``, ``[B, N]``.
    """
    return _join_keys(data, lengths, bins, parts, sizes)


def split_key(key: bytes) -> list[bytes | None]:
    """The parts of a key that has several."""
    parts = _PART.findall(key + b"\x1f")
    return [None if part == b"\x1e" else _ESCAPED.sub(rb"\1", part) for part in parts]


def assign_folds(positions: Tensor, given: Tensor | None, settings: Tensor) -> Tensor:
    """``[B, plans]``: the fold of each training row, and the number of folds for any other row."""
    return _assign_folds(positions, given, settings)


@register_fake("pdp::join_keys")
def _(
    data: Tensor, lengths: Tensor, bins: object, parts: Tensor, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    return data.new_empty(unknown_size()), lengths.new_empty((len(sizes), lengths.shape[1]))


@register_fake("pdp::assign_folds")
def _(positions: Tensor, given: object, settings: Tensor) -> Tensor:
    return positions.new_empty((positions.shape[0], settings.shape[0]))
