"""Counts, means, variances and extremes, in float64."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Moments:
    """Of the finite values of several columns; each attribute has one entry per column.

    ``raw_mean`` is of the values as they came, and the rest is of the values after their transform.
    """

    count: Floats
    raw_mean: Floats
    mean: Floats
    m2: Floats
    low: Floats
    high: Floats

    @classmethod
    def from_rows(cls, rows: Floats) -> "Moments":
        """From the ``[C, 6]`` result of the ``moments`` operator."""
        return cls(*rows.T)

    def to_rows(self) -> Floats:
        return np.stack([self.count, self.raw_mean, self.mean, self.m2, self.low, self.high], 1)

    def column(self, index: int) -> tuple[float, ...]:
        return tuple(float(values[index]) for values in vars(self).values())

    @property
    def std(self) -> Floats:
        return np.sqrt(self.m2 / np.maximum(self.count, 1))

    def merge(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        mine, theirs = self.count > 0, other.count > 0
        with np.errstate(over="ignore", invalid="ignore"):
            # Chan's update: raw sums of squares would cancel.
            delta = other.mean - self.mean
            return Moments(
                count,
                self.raw_mean + (other.raw_mean - self.raw_mean) * share,
                self.mean + delta * share,
                self.m2 + other.m2 + delta * (delta * (self.count * share)),
                np.where(mine & (~theirs | (self.low < other.low)), self.low, other.low),
                np.where(mine & (~theirs | (self.high > other.high)), self.high, other.high),
            )
