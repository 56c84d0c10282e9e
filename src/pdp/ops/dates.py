"""Operators on dates, packed as text. They share the layouts in csrc/kernels/dates.h."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import register_fake

import pdp.ops.library  # noqa: F401

_ops = torch.ops.pdp
_parts = _ops.date_parts.default

# A part's code is its index here. Each has its least value and its number of values, which is 0
# for a number without bounds.
PARTS = {
    "year": (0, 0),
    "timestamp": (0, 0),
    "since": (0, 0),
    "month": (1, 12),
    "day": (1, 31),
    "weekday": (0, 7),
    "hour": (0, 24),
    "minute": (0, 60),
    "second": (0, 60),
    "day_of_year": (1, 366),
    "week_of_year": (1, 53),
    "quarter": (1, 4),
    "season": (0, 4),
    "is_weekend": (0, 2),
    "is_month_start": (0, 2),
    "is_month_end": (0, 2),
    "is_quarter_start": (0, 2),
    "is_quarter_end": (0, 2),
    "is_year_start": (0, 2),
    "is_year_end": (0, 2),
    "missing": (0, 1),
}


class DateRules(NamedTuple):
    """How to read some columns.

    Attributes:
        formats: What ``formats_tensor`` makes.
        rules: int64 ``[C, 7]``. Per column, the start and length of its formats, of its zone's
            transitions and of its source zone's; then whether a bad cell is missing.
        transitions: int64 ``[N, 2]``: the second in UTC from which an offset holds, and the offset.
    """

    formats: Tensor
    rules: Tensor
    transitions: Tensor


class PartPlan(NamedTuple):
    """One part of one column, as ``PartPlan`` in csrc/kernels/date_parts.h."""

    part: int
    column: int
    other: int
    width: int = 1
    table: int = 0
    center: float = 0.0
    divisor: float = 1.0
    fill: float = 0.0


def formats_tensor(formats: Iterable[str]) -> Tensor:
    joined = "".join(f"{text}\0" for text in formats)
    return torch.tensor(list(joined.encode()), dtype=torch.uint8, device="cpu")


def survey_dates(data: Tensor, lengths: Tensor, rules: DateRules, most: int) -> Tensor:
    """Tallies int64 ``[C, 2 + most, 5]`` of all cells, the ISO ones, and the rest by format.

    A tally is a count, then the sum, the sum of squares, the least and the most of the years.
    """
    return _ops.survey_dates(data, lengths, *rules, most)


def date_numbers(data: Tensor, lengths: Tensor, rules: DateRules, plan: Tensor) -> Tensor:
    """The unscaled values ``[P, B]`` of parts that are numbers, NaN where missing."""
    return _ops.date_numbers(data, lengths, *rules, plan)


def date_parts(
    data: Tensor, lengths: Tensor, rules: DateRules, plan: Tensor, tables: Tensor, *widths: int
) -> tuple[Tensor, Tensor]:
    """The dense columns and the ids, of the two given widths."""
    return _parts(data, lengths, *rules, plan, tables, *widths)


@register_fake("pdp::survey_dates")
def _(data: Tensor, lengths: Tensor, *rest: Any) -> Tensor:
    return lengths.new_empty((lengths.shape[0], 2 + rest[-1], 5), dtype=torch.int64)


@register_fake("pdp::date_numbers")
def _(data: Tensor, lengths: Tensor, *rest: Any) -> Tensor:
    return lengths.new_empty((rest[-1].shape[0], lengths.shape[1]), dtype=torch.float64)


@register_fake("pdp::date_parts")
def _(data: Tensor, lengths: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    dense = lengths.new_empty((lengths.shape[1], rest[-2]), dtype=torch.float32)
    return dense, lengths.new_empty((lengths.shape[1], rest[-1]), dtype=torch.int64)
