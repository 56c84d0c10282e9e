"""Decides which keys of a vocabulary lose their ids, and which new keys take them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.base import Integers
from pdp.analyzers.counts import Counted


class Turnover(NamedTuple):
    """What one fit changes.

    Attributes:
        idle: For each index, in how many fits in a row its key was not picked. At ``evict_after``
            the index is free.
        evicted: The indexes whose keys leave.
        admitted: The index of each new key that gets one, in the order of those keys.
    """

    idle: NDArray[np.int32]
    evicted: Integers
    admitted: Integers


def turnover(
    idle: NDArray[np.int32],
    seen: Integers,
    new: Integers,
    *,
    max_size: int | None,
    min_count: int,
    evict_after: int,
) -> Turnover:
    """Picks the keys that a first fit on this data would keep, and ages the others.

    Args:
        idle: As the last fit left it.
        seen: How often the key at each index occurs in this data.
        new: The same for the keys that have no index, in falling order.
    """
    size, counts = len(idle), np.concatenate([seen, new])
    # The sort is stable, so a tie goes to the key that has an id.
    best = np.argsort(-counts, kind="stable")[:max_size]
    picked = best[counts[best] >= min_count]
    aged = np.minimum(idle + 1, evict_after)
    aged[picked[picked < size]] = 0
    free = np.flatnonzero(aged == evict_after)
    wanted = int(np.count_nonzero(picked >= size))
    appended = np.arange(size, size + wanted if max_size is None else min(max_size, size + wanted))
    admitted = np.concatenate([free, appended])[:wanted]
    aged = np.pad(aged, (0, int(np.count_nonzero(admitted >= size))))
    aged[admitted] = 0
    return Turnover(aged, free[idle[free] < evict_after], admitted)


def rearranged(old: Counted, new: Counted, change: Turnover) -> Counted:
    """The keys by index after a turnover."""
    # A hash table needs a key at every index, so a free one holds a character that text never has.
    free = Counted.listed([f"\uffff{index}".encode() for index in change.evicted.tolist()])
    sources = np.arange(len(change.idle))
    sources[change.evicted] = old.size + np.arange(free.size)
    sources[change.admitted] = old.size + free.size + np.arange(len(change.admitted))
    return Counted.joined([old, free, new]).taken(sources)
