"""What every statistic is."""

from collections.abc import Iterable
from typing import Protocol, Self, TypeVar


class Statistic(Protocol):
    """A picklable value that summarises some rows. Merging changes neither side."""

    def merge(self, other: Self) -> Self:
        """The summary of the rows of both."""


S = TypeVar("S", bound=Statistic)


def merged(statistics: Iterable[S]) -> S:
    """Merges in order, and like with like: one long fold would copy a vocabulary each time."""
    stack: list[S] = []
    for count, statistic in enumerate(statistics, 1):
        while count % 2 == 0:
            statistic, count = stack.pop().merge(statistic), count // 2
        stack.append(statistic)
    statistic = stack.pop()
    while stack:
        statistic = stack.pop().merge(statistic)
    return statistic
