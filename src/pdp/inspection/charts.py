"""Distributions, reduced to what a small picture needs."""

import datetime as dt
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pdp.analyzers.base import Floats
from pdp.analyzers.histogram import Histogram

_MOST_BARS = 24
MOST_VALUES = 5


def number(value: float) -> str:
    """Formats a number briefly, though a whole number keeps all its digits."""
    if abs(value) < 1e15 and (value == round(value) or abs(value) >= 1e4):
        return f"{value + 0.0:,.0f}" if abs(value) >= 1e4 else f"{value + 0.0:.0f}"
    return f"{value:.4g}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" + "s" * bool(count != 1)


def day(days: float) -> str:
    first, last = (dt.date.min - dt.date(1970, 1, 1)).days, (dt.date.max - dt.date(1970, 1, 1)).days
    return str(dt.date(1970, 1, 1) + dt.timedelta(min(max(math.floor(days), first), last)))


def percent(share: float | None) -> str:
    """Formats a share. It shows as 0% or 100% only if that is exact."""
    if share is None:
        return ""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


@dataclass(frozen=True)
class Bars:
    """A histogram. Where there are far outliers, the outer bars take them in.

    Attributes:
        edges: Where the bars begin and end, as text.
        shares: Each bar's share of the values.
        before: The same for the fitted data, in a comparison.
        summary: The least, middle and greatest value.
    """

    edges: Sequence[str]
    shares: Sequence[float]
    before: Sequence[float] | None
    summary: str


@dataclass(frozen=True)
class TopValues:
    """The commonest values, their shares, and in a comparison their shares of the fitted data."""

    values: Sequence[str]
    shares: Sequence[float]
    before: Sequence[float] | None = None


Chart = Bars | TopValues | None


def _edges(histograms: Sequence[Histogram]) -> Floats:
    ends = np.array([h.quantiles([0, 0.01, 0.99, 1]) for h in histograms])
    (least, low), (high, most) = ends[:, :2].min(0), ends[:, 2:].max(0)
    if high == low or most / 4 - least / 4 <= high - low:
        low, high = least, most
    whole = all(h.is_exact and (h.low == np.rint(h.low)).all() for h in histograms)
    if whole and high - low < 1e15:
        # Each bar covers as many integers as the next, or their heights would alternate.
        low, high = math.floor(low), math.ceil(high)
        step = (high - low) // _MOST_BARS + 1
        return low + step * np.arange((high - low) // step + 2.0)
    places = np.linspace(0, 1, _MOST_BARS + 1 if high > low else 2)
    return low * (1 - places) + high * places


def _shares(histogram: Histogram, edges: Floats) -> list[float]:
    bars = np.searchsorted(edges[1:-1], histogram.middles, side="right")
    return (np.bincount(bars, histogram.counts, len(edges) - 1) / histogram.count).tolist()


@np.errstate(all="ignore")
def bars(
    histogram: Histogram, before: Histogram | None = None, spell: Callable[[float], str] = number
) -> Bars | None:
    if not histogram.count:
        return None
    both = [histogram, *([before] if before is not None and before.count else [])]
    edges = _edges(both)
    least, middle, most = map(spell, histogram.quantiles([0, 0.5, 1]))
    shares = [_shares(own, edges) for own in both]
    low, high = min(h.low[0] for h in both), max(h.high[-1] for h in both)
    labels = [spell(edge) for edge in np.clip(edges, low, high)]
    labels[0] = "≤" * bool(low < edges[0]) + labels[0]
    labels[-1] += "+" * bool(high > edges[-1])
    summary = f"{least} to {most}, median {middle}"
    return Bars(labels, shares[0], shares[1] if shares[1:] else None, summary)
