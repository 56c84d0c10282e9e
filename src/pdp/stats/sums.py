"""Sums of rows of numbers, by an integer key."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Parts wait until they outweigh what is already merged, which keeps the work linear in the rows.
_LEAST_WAITING_KEYS = 1 << 18


@dataclass(frozen=True)
class GroupSums:
    """Only keys that occur take room.

    Attributes:
        parts: Distinct keys int64 ``[N]`` and their sums float64 ``[N, W]``, yet to be added up.
    """

    parts: tuple[tuple[Tensor, Tensor], ...]

    @classmethod
    def of(cls, keys: Tensor, rows: Tensor) -> "GroupSums":
        distinct, places = keys.unique(return_inverse=True)
        sums = rows.new_zeros((len(distinct), rows.shape[1])).index_add_(0, places, rows)
        return cls(((distinct, sums),))

    def merge(self, other: "GroupSums") -> "GroupSums":
        parts = self.parts + other.parts
        merged, *waiting = (len(keys) for keys, _ in parts)
        if sum(waiting) <= max(merged, _LEAST_WAITING_KEYS):
            return GroupSums(parts)
        keys, sums = zip(*parts, strict=True)
        return GroupSums.of(torch.cat(keys), torch.cat(sums))

    def add_to(self, totals: Tensor) -> None:
        """Adds each key's sums to the row of that index."""
        for keys, sums in self.parts:
            totals.index_add_(0, keys, sums)
