"""What every statistic is."""

from typing import Protocol, Self


class Statistic(Protocol):
    """A picklable value that summarises some rows. Merging changes neither side."""

    def merge(self, other: Self) -> Self:
        """The summary of the rows of both."""
