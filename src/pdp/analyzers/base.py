"""What every analyzer and every statistic is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from pdp.file_format.state import State
from pdp.program.nodes import Node, Result, only_checked, rows

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Statistic(Protocol):
    """A picklable value that summarises some rows. Merging changes neither side."""

    def merge(self, other: Self) -> Self:
        """The summary of the rows of both."""


S = TypeVar("S", bound=Statistic)
R = TypeVar("R")


class Analyzer(ABC, Generic[R]):
    """Reduces some nodes over all training rows to a result, which steps then take as constants.

    A fit summarises each chunk, perhaps on another machine, merges the statistics and finishes.
    A result is saved as the arrays and JSON values that its method ``state()`` returns.

    Attributes:
        results: What the program computes for each chunk.
        runs_user_code: Whether its methods must stay on the caller's thread.
    """

    results: Sequence[Result]
    runs_user_code: ClassVar[bool] = False

    @abstractmethod
    def summarize(self, *arrays: NDArray[Any]) -> Statistic:
        """Returns the statistic of one chunk, given the arrays of ``results``."""

    def finish(self, total: Any, earlier: R | None) -> R:
        """Returns the result. ``earlier`` is that of the fit which ``partial_fit`` continues."""
        return total if earlier is None else earlier.merge(total)  # type: ignore[attr-defined]

    def restore(self, state: State) -> R:
        """Takes back what the result's ``state()`` returned, and checks it."""
        raise NotImplementedError


class Checked:
    """The statistic of rows that raised no error."""

    def merge(self, other: "Checked") -> "Checked":
        return self


class CheckRows(Analyzer[Checked]):
    """Computes a node for every training row, so that a bad row fails the fit."""

    def __init__(self, node: Node) -> None:
        # A vector exists only as part of a result.
        self.results = [only_checked(node) if node.width is None else rows([node], torch.float32)]

    def summarize(self, *arrays: NDArray[Any]) -> Checked:
        return Checked()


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
