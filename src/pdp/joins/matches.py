"""Counts the rows that a join finds a match for."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.base import Analyzer
from pdp.file_format.state import State
from pdp.program import nodes
from pdp.program.nodes import Node
from pdp.schema import UNKNOWN_ID


@dataclass(frozen=True)
class Matches:
    """How many keys were looked up, and how many were found. Each item of a list is a key."""

    keys: int = 0
    matched: int = 0

    @classmethod
    def of(cls, ids: NDArray[np.int64]) -> "Matches":
        return cls(len(ids), int(np.count_nonzero(ids > UNKNOWN_ID)))

    def merge(self, other: "Matches") -> "Matches":
        return Matches(self.keys + other.keys, self.matched + other.matched)

    @property
    def rate(self) -> float:
        return self.matched / max(self.keys, 1)

    def state(self) -> dict[str, Any]:
        return asdict(self)


class CountMatches(Analyzer[Matches]):
    def __init__(self, ids: Node, many: bool) -> None:
        self.results = nodes.integers(ids, many)

    def summarize(self, *arrays: NDArray[Any]) -> Matches:
        return Matches.of(arrays[0])

    def restore(self, state: State) -> Matches:
        return Matches(state.value("keys", int), state.value("matched", int))
