"""Tokenising packed text, and weighing the ids of its tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.library import register_fake

from pdp.ops.library import unknown_size
from pdp.ops.vocabulary import Counted, Tables

_ops = torch.ops.pdp
_text_ids, _bag_of_ids = _ops.text_ids.default, _ops.bag_of_ids.default

# In the order of their codes.
PUNCTUATION = ("split", "remove", "keep", "tokens")
ANALYZERS = ("word", "char", "char_wb")
FREQUENCIES = ("one", "count", "log_count")
NORMS = (None, "l1", "l2")
LONGEST_NGRAM = 32


class TextPlan(NamedTuple):
    """How one column is tokenised, as ``TextPlan`` in csrc/kernels/tokenizer.h."""

    lowercase: int = 1
    strip_accents: int = 0
    ascii_only: int = 0
    punctuation: int = 0
    analyzer: int = 0
    shortest_ngram: int = 1
    longest_ngram: int = 1
    min_word_length: int = 1
    table: int = 0
    stop_table: int = -1


class BagPlan(NamedTuple):
    """How one column's ids are weighed. ``first_factor`` is where id 0's lies, or -1 for none."""

    frequency: int = 0
    first_factor: int = -1
    norm: int = 0


def settings_tensor(plans: Sequence[TextPlan] | Sequence[BagPlan]) -> Tensor:
    return torch.tensor(plans, dtype=torch.int64, device="cpu")


def text_ids(
    data: Tensor, lengths: Tensor, settings: Tensor, tables: Tables
) -> tuple[Tensor, Tensor]:
    """The ids of all tokens, column by column, and their number per cell, int32 ``[C, B]``."""
    return _text_ids(data, lengths, settings, *tables)


def count_tokens(
    data: Tensor, lengths: Tensor, settings: Tensor, tables: Tables
) -> tuple[Counted, Tensor]:
    """Tokens with their counts, and how many are each column's. A token may be listed twice."""
    *counted, sizes = _ops.count_tokens(data, lengths, settings, *tables)
    return Counted(*counted), sizes


def bag_of_ids(
    counts: Tensor, ids: Tensor, settings: Tensor, factors: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each list's distinct ids in rising order, their number, and their float32 weights.

    Ids that weigh nothing are left out.
    """
    return _bag_of_ids(counts, ids, settings, factors)


@register_fake("pdp::text_ids")
def _(data: Tensor, lengths: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
    return data.new_empty(unknown_size(), dtype=torch.int64), lengths.new_empty(lengths.shape)


@register_fake("pdp::count_tokens")
def _(data: Tensor, lengths: Tensor, settings: Tensor, *tables: Tensor) -> tuple[Tensor, ...]:
    keys = unknown_size()
    counted = data.new_empty(unknown_size()), lengths.new_empty(keys), settings.new_empty(keys)
    return *counted, settings.new_empty(lengths.shape[0])


@register_fake("pdp::bag_of_ids")
def _(counts: Tensor, ids: Tensor, settings: Tensor, factors: Tensor) -> tuple[Tensor, ...]:
    size = unknown_size()
    weights = ids.new_empty(size, dtype=torch.float32)
    return ids.new_empty(size), counts.new_empty(counts.shape), weights
