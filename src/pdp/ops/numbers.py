"""Operators on packed numbers: float64 ``[C, B]``, NaN where missing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.library import register_fake

from pdp.ops.library import unknown_size

_ops = torch.ops.pdp
_transform = _ops.transform_numbers.default

# A transform's code is its index here.
TRANSFORMS = (
    None,
    "log",
    "log1p",
    "sqrt",
    "cbrt",
    "arcsinh",
    "logit",
    "box_cox",
    "yeo_johnson",
    "quantile_normal",
)


class NumberPlan(NamedTuple):
    """What happens to one column, as ``NumberPlan`` in csrc/kernels/numbers.h."""

    impute: float = 0.0  # NaN makes a missing value an error.
    transform: float = 0
    power: float = 1.0
    first_knot: float = 0
    knots: float = 0
    center: float = 0.0
    divisor: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    period: float = 0.0
    indicator: float = 0


def plan_tensor(plans: Sequence[NumberPlan]) -> Tensor:
    return torch.tensor(plans, dtype=torch.float64, device="cpu")


def transform_numbers(values: Tensor, plan: Tensor, knots: Tensor, width: int) -> Tensor:
    """float32 ``[B, width]``: per column its value, then any sine and cosine, then any flag."""
    return _transform(values, plan, knots, width)


def moments(values: Tensor, plan: Tensor, knots: Tensor) -> Tensor:
    """Per column: count and raw mean, then mean, m2, least and most after the transform."""
    return _ops.moments(values, plan, knots)


def histograms(values: Tensor) -> tuple[Tensor, Tensor]:
    """All buckets (low, high, count), and per column its number of buckets and dropped bits."""
    return _ops.histograms(values)


def bucketize(values: Tensor, edges: Tensor, offsets: Tensor) -> Tensor:
    """Ids ``[B, C]``: 3 plus the number of the column's edges that are at most the value."""
    return _ops.bucketize.default(values, edges, offsets)


def check_exact(values: Tensor, integers: Tensor, rules: Tensor) -> Tensor:
    """Which cells are present. ``rules`` has per column: may be missing, must be an integer."""
    return _ops.check_exact.default(values, integers, rules)


@register_fake("pdp::transform_numbers")
def _(values: Tensor, plan: Tensor, knots: Tensor, width: int) -> Tensor:
    return values.new_empty((values.shape[1], width), dtype=torch.float32)


@register_fake("pdp::moments")
def _(values: Tensor, plan: Tensor, knots: Tensor) -> Tensor:
    return values.new_empty((values.shape[0], 6))


@register_fake("pdp::histograms")
def _(values: Tensor) -> tuple[Tensor, Tensor]:
    shapes = values.new_empty((values.shape[0], 2), dtype=torch.int64)
    return values.new_empty((unknown_size(), 3)), shapes


@register_fake("pdp::bucketize")
def _(values: Tensor, edges: Tensor, offsets: Tensor) -> Tensor:
    return offsets.new_empty((values.shape[1], values.shape[0]))


@register_fake("pdp::check_exact")
def _(values: Tensor, integers: Tensor, rules: Tensor) -> Tensor:
    return values.new_empty(values.shape, dtype=torch.bool)
