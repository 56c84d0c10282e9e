"""Counting keys, building hash tables of them, and looking them up."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.library import register_fake

from pdp.ops.library import unknown_size

_ops = torch.ops.pdp
_lookup, _lookup_lists = _ops.lookup.default, _ops.lookup_lists.default


class Tables(NamedTuple):
    """Hash tables, and a row of ``TablePlan`` (csrc/kernels/table.h) for each input column."""

    plan: Tensor
    slots: Tensor
    key_data: Tensor
    key_offsets: Tensor


class Counted(NamedTuple):
    """Distinct keys as packed text, and how often each occurs."""

    data: Tensor
    lengths: Tensor
    counts: Tensor


def _in_threes(tensors: list[Tensor]) -> list[Counted]:
    return [Counted(*tensors[at : at + 3]) for at in range(0, len(tensors), 3)]


def lookup(data: Tensor, lengths: Tensor, tables: Tables) -> Tensor:
    """The ids ``[B, C]`` of packed text."""
    return _lookup(data, lengths, *tables)


def lookup_lists(counts: Tensor, data: Tensor, lengths: Tensor, tables: Tables) -> Tensor:
    """The id of each item of packed lists."""
    return _lookup_lists(counts, data, lengths, *tables)


def build_tables(key_data: Tensor, key_offsets: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """The slots of one table per run of ``sizes`` keys, and how many slots each table has."""
    return _ops.build_tables(key_data, key_offsets, sizes)


def check_tables(slots: Tensor, key_data: Tensor, key_offsets: Tensor, sizes: list[int]) -> Tensor:
    """Raises unless the slots index these keys. Returns how many slots each table has."""
    return _ops.check_tables(slots, key_data, key_offsets, sizes)


def count_keys(data: Tensor, lengths: Tensor, sizes: Tensor) -> list[Counted]:
    """Counts the present cells of each run of ``sizes`` cells."""
    return _in_threes(_ops.count_keys(data, lengths, sizes))


def merge_counts(groups: Sequence[Sequence[Counted]]) -> list[Counted]:
    """Adds up the counts within each group. Keys stay in the order in which they first appear."""
    parts = [tensor for group in groups for part in group for tensor in part]
    return _in_threes(_ops.merge_counts(parts, [len(g) for g in groups])) if parts else []


def rank_counts(parts: Sequence[Counted]) -> list[Counted]:
    """Orders each part by falling count, ties by value."""
    return _in_threes(_ops.rank_counts(list(chain.from_iterable(parts)))) if parts else []


def respell_keys(data: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor] | None:
    """The keys with "2.50" as "2.5" and "True" as "true"; None if any is other text."""
    new_data, new_lengths = _ops.respell_keys(data, lengths)
    return (new_data, new_lengths) if len(new_lengths) == len(lengths) else None


def hash_bytes(data: Tensor, block: int, seed: int = 0) -> Tensor:
    """The XXH64 of each whole block of bytes, and of the rest."""
    return _ops.hash_bytes(data, block, seed)


def _fake_counted(like: Tensor) -> list[Tensor]:
    keys = unknown_size()
    return [
        like.new_empty(unknown_size(), dtype=torch.uint8),
        like.new_empty(keys, dtype=torch.int32),
        like.new_empty(keys, dtype=torch.int64),
    ]


@register_fake("pdp::lookup")
def _(data: Tensor, lengths: Tensor, *tables: Tensor) -> Tensor:
    return data.new_empty((lengths.shape[1], lengths.shape[0]), dtype=torch.int64)


@register_fake("pdp::lookup_lists")
def _(counts: Tensor, data: Tensor, lengths: Tensor, *tables: Tensor) -> Tensor:
    return data.new_empty(lengths.shape, dtype=torch.int64)


@register_fake("pdp::build_tables")
def _(key_data: Tensor, key_offsets: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    return key_offsets.new_empty((unknown_size(), 2)), key_offsets.new_empty(len(sizes))


@register_fake("pdp::check_tables")
def _(slots: Tensor, key_data: Tensor, key_offsets: Tensor, sizes: list[int]) -> Tensor:
    return slots.new_empty(len(sizes))


@register_fake("pdp::count_keys")
def _(data: Tensor, lengths: Tensor, sizes: Tensor) -> list[Tensor]:
    return [tensor for _ in range(sizes.shape[0]) for tensor in _fake_counted(data)]


@register_fake("pdp::merge_counts")
def _(parts: list[Tensor], groups: list[int]) -> list[Tensor]:
    return [tensor for _ in groups for tensor in _fake_counted(parts[0])]


@register_fake("pdp::rank_counts")
def _(parts: list[Tensor]) -> list[Tensor]:
    return [part.new_empty(part.shape) for part in parts]


@register_fake("pdp::respell_keys")
def _(data: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    return data.new_empty(unknown_size()), lengths.new_empty(unknown_size())


@register_fake("pdp::hash_bytes")
def _(data: Tensor, block: int, seed: int) -> Tensor:
    return data.new_empty(data.shape[0] // block + 1, dtype=torch.int64)
