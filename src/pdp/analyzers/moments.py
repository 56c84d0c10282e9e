"""The count, mean, variance and extremes of a column, in float64."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.base import Analyzer, Floats
from pdp.backends.cpu import array_program
from pdp.file_format.state import State
from pdp.program.layout import Form
from pdp.program.nodes import Node, reduction

_moments = array_program(Form.NUMBER, lambda x: [reduction("moments", x, 1)])


class Moments(NamedTuple):
    """Of the finite values. ``m2`` is the sum of their squared distances from the mean."""

    size: float = 0.0
    mean: float = 0.0
    m2: float = 0.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        return cls(*_moments(values)[0].tolist())

    @property
    def variance(self) -> float:
        """Exactly 0 for a constant column, whatever the rounding of its mean."""
        return self.m2 / self.size if self.low < self.high else 0.0

    @property
    def std(self) -> float:
        return math.sqrt(self.variance)

    def merge(self, other: "Moments") -> "Moments":
        if not (self.size and other.size):
            return self if self.size else other
        # Chan's update: raw sums of squares would cancel.
        size, delta = self.size + other.size, other.mean - self.mean
        share = other.size / size
        m2 = self.m2 + other.m2 + delta * (delta * (self.size * share))
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Moments(size, self.mean + delta * share, m2, low, high)

    def state(self) -> dict[str, Any]:
        return {"values": np.array(self)}


class FindMoments(Analyzer[Moments]):
    def __init__(self, x: Node) -> None:
        self.results = [reduction("moments", x, 1)]

    def summarize(self, *arrays: NDArray[Any]) -> Moments:
        return Moments(*arrays[0].tolist())

    def restore(self, state: State) -> Moments:
        moments = Moments(*state.array("values", np.float64, len(Moments()), finite=False).tolist())
        state.require(not (moments.size < 0 or moments.m2 < 0), "values")
        return moments
