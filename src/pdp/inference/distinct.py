"""Distinct values, counted exactly while they are few and sampled once they are many."""

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.base import Integers

MOST_KEPT = 4096
HASH_BITS = 62


def mixed(bits: NDArray[np.uint64]) -> Integers:
    """Hashes of ``HASH_BITS`` bits, by the finaliser of SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(64 - HASH_BITS)).view(np.int64)


class Distinct:
    """The values with the lowest hashes, and the exact count of each.

    Which values those are does not depend on the order or chunking of the rows, and they are a
    fair sample of the distinct values.

    Attributes:
        counts: How often each kept value occurs.
        is_exact: Whether every value is kept.
    """

    def __init__(self) -> None:
        self._hashes = np.empty(0, np.int64)
        self.counts = np.empty(0, np.int64)
        self.is_exact = True

    def add(self, hashes: Integers, counts: Integers) -> Integers:
        """Adds values. Returns each kept value's index in the old kept ones followed by these."""
        old = len(self._hashes)
        if old == MOST_KEPT:
            bound = self._hashes[-1]
            self.is_exact &= not (hashes > bound).any()
            places = np.flatnonzero(hashes <= bound)
            hashes, counts = hashes[places], counts[places]
        else:
            places = np.arange(len(hashes))
        merged, first, inverse = np.unique(np.append(self._hashes, hashes), True, True)
        totals = np.bincount(inverse, np.append(self.counts, counts)).astype(np.int64)
        self.is_exact &= len(merged) <= MOST_KEPT
        self._hashes, self.counts = merged[:MOST_KEPT].copy(), totals[:MOST_KEPT].copy()
        return np.append(np.arange(old), places + old)[first[:MOST_KEPT]]

    def add_each(self, hashes: Integers) -> None:
        """Adds one occurrence per hash."""
        if not self.is_exact:
            hashes = hashes[hashes <= self._hashes[-1]]
        self.add(*np.unique(hashes, return_counts=True))

    @property
    def estimate(self) -> int:
        """The number of distinct values. Unless it is exact, its standard error is 1.6%."""
        if self.is_exact:
            return len(self.counts)
        return max(round((MOST_KEPT - 1) * 2**HASH_BITS / int(self._hashes[-1])), MOST_KEPT + 1)

    @property
    def single_share(self) -> float:
        """The share of the distinct values that occur only once."""
        return float(np.mean(self.counts == 1)) if len(self.counts) else 0.0
