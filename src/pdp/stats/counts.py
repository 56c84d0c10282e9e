"""Exact counts of keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pdp.ops.vocabulary import Counted, count_keys, merge_counts

# Parts wait until they outweigh what is already merged, which keeps the work linear in the rows
# and the memory linear in the keys.
_LEAST_WAITING_KEYS = 1 << 22
_MOST_WAITING_PARTS = 64
_LEAST_PIECE = 1 << 16


def no_keys() -> Counted:
    dtypes = (torch.uint8, torch.int32, torch.int64)
    return Counted(*(torch.empty(0, dtype=dtype, device="cpu") for dtype in dtypes))


@dataclass(frozen=True)
class KeyCounts:
    """How often each key occurs, for several tables at once.

    Attributes:
        parts: Per table, counts that have yet to be added up. The first is the largest.
        cells: Per table, the number of cells seen, missing ones included.
    """

    parts: tuple[tuple[Counted, ...], ...]
    cells: tuple[int, ...]

    @classmethod
    def of(
        cls, data: Tensor, lengths: Tensor, sizes: Tensor, tables: Sequence[int], table_count: int
    ) -> "KeyCounts":
        """Counts packed text, whose column i has ``sizes[i]`` cells and feeds ``tables[i]``."""
        parts: list[tuple[Counted, ...]] = [()] * table_count
        cells = [0] * table_count
        # A column that outweighs the rest is counted in pieces, or one thread would do it all.
        most = max(-(-lengths.numel() // torch.get_num_threads()) * 5 // 4, _LEAST_PIECE)
        pieces = []
        for table, size in zip(tables, sizes.tolist(), strict=True):
            count = max(-(-size // most), 1)
            pieces += [(table, (size + i) // count) for i in range(count)]
        counted = count_keys(data, lengths.reshape(-1), sizes.new_tensor([n for _, n in pieces]))
        for (table, size), part in zip(pieces, counted, strict=True):
            parts[table] += (part,)
            cells[table] += size
        return cls(tuple(parts), tuple(cells))

    @classmethod
    def of_packed(
        cls, tensors: Sequence[Tensor], tables: Sequence[int], table_count: int
    ) -> "KeyCounts":
        """Counts the tensors of a ``TEXT`` or ``TEXT_LIST`` input."""
        *counts, data, lengths = tensors
        if counts:
            return cls.of(data, lengths, counts[0].sum(1), tables, table_count)
        sizes = lengths.new_full((len(tables),), lengths.shape[1], dtype=torch.int64)
        return cls.of(data, lengths, sizes, tables, table_count)

    def merge(self, other: "KeyCounts") -> "KeyCounts":
        parts = [mine + theirs for mine, theirs in zip(self.parts, other.parts, strict=True)]
        merged = sum(group[0].counts.numel() for group in parts if group)
        waiting = sum(part.counts.numel() for group in parts for part in group[1:])
        if waiting > max(merged, _LEAST_WAITING_KEYS):
            parts = [(total,) for total in merge_counts(parts)]
        elif max(map(len, parts)) > _MOST_WAITING_PARTS:
            rests = merge_counts([group[1:] for group in parts])
            parts = [(*group[:1], rest) for group, rest in zip(parts, rests, strict=True)]
        return KeyCounts(tuple(parts), tuple(map(sum, zip(self.cells, other.cells, strict=True))))

    def totals(self) -> list[Counted]:
        """Per table, each key once."""
        several = iter(merge_counts([group for group in self.parts if len(group) > 1]))
        return [
            next(several) if len(group) > 1 else group[0] if group else no_keys()
            for group in self.parts
        ]
