"""An aggregate of a column for each key and fold, such as its mean.

A group is a key's id times the number of folds, plus a fold. Only groups that occur take room.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pdp.analyzers.base import Analyzer, Floats, Integers
from pdp.file_format.state import State
from pdp.program import nodes
from pdp.program.nodes import Node

# Groups, and for each a column of statistics.
_Part = tuple[Integers, Floats]

# Parts wait until they outweigh what is already merged, which keeps the work linear in the rows.
_LEAST_WAITING = 1 << 18
# The statistics are the count, then the mean or the extreme, then the sum of squared deviations.
_STATISTICS = {"count": 1, "mean": 2, "min": 2, "max": 2, "std": 3, "n_unique": 0}
# n_unique has no statistics, but puts the id of each value into the low bits of the group.
_VALUE_BITS = 31


def _numbered(groups: Integers) -> tuple[Integers, Integers]:
    """The distinct groups, and each entry's index among them."""
    if not len(groups) or groups.max() > 4 * len(groups):
        return np.unique(groups, return_inverse=True)
    occurs = np.zeros(groups.max() + 1, bool)
    occurs[groups] = True
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[groups]


@np.errstate(all="ignore")
def _combined(function: str, groups: Integers, statistics: Floats) -> _Part:
    """Merges the statistics of equal groups."""
    if function == "n_unique":
        ordered = np.sort(groups)
        distinct = ordered[np.diff(ordered, prepend=-1) != 0]
        return distinct, np.empty((0, len(distinct)))
    distinct, places = _numbered(groups)
    total = partial(np.bincount, places, minlength=len(distinct))
    counts = statistics[0]
    found: list[NDArray[Any]] = [total(counts)]
    if function in ("min", "max"):
        found.append(np.full(len(distinct), np.inf if function == "min" else -np.inf))
        (np.minimum if function == "min" else np.maximum).at(found[1], places, statistics[1])
    elif function != "count":
        mean = total(counts * statistics[1]) / found[0]
        # The correction makes the mean of equal values exact, and so their deviation 0.
        found.append(mean + total(counts * (statistics[1] - mean[places])) / found[0])
    if function == "std":
        found.append(total(statistics[2] + counts * (statistics[1] - found[1][places]) ** 2))
    return distinct, np.array(found, np.float64)


def _joined(parts: tuple[_Part, ...]) -> _Part:
    groups, statistics = zip(*parts, strict=True)
    return np.concatenate(groups), np.concatenate(statistics, 1)


@dataclass(frozen=True)
class Groups:
    """What an aggregate has seen. Several parts have yet to be combined."""

    function: str
    parts: tuple[_Part, ...]

    def merge(self, other: "Groups") -> "Groups":
        both = Groups(self.function, self.parts + other.parts)
        merged, *waiting = (len(groups) for groups, _ in both.parts)
        return both.combined() if sum(waiting) > max(merged, _LEAST_WAITING) else both

    def combined(self) -> "Groups":
        return Groups(self.function, (_combined(self.function, *_joined(self.parts)),))

    def state(self) -> dict[str, Any]:
        ((groups, statistics),) = self.parts
        return {"groups": groups, "statistics": statistics}

    def counts(self, keys: int, folds: int) -> Floats:
        """``[keys, folds]``: the number of rows or, for ``n_unique``, of distinct values."""
        ((groups, statistics),), distinct = self.parts, self.function == "n_unique"
        weights = np.ones(len(groups)) if distinct else statistics[0]
        found = np.bincount(groups >> _VALUE_BITS * distinct, weights, keys * folds)
        return found.reshape(keys, folds).astype(np.float64, copy=False)

    @np.errstate(all="ignore")
    def by_key(self, keys: int, folds: int, used: Callable[[Integers], Any]) -> Floats:
        """The aggregate for each key, over the folds for which ``used`` is true."""
        ((groups, statistics),), function = self.parts, self.function
        bits = _VALUE_BITS * (function == "n_unique")
        ids, fold = np.divmod(groups >> bits, folds)
        kept, values = used(fold), groups & ((1 << bits) - 1)
        ids, found = _combined(function, (ids << bits | values)[kept], statistics[:, kept])
        if function == "n_unique":
            return np.bincount(ids >> bits, minlength=keys).astype(np.float64)
        table = np.full(keys, 0.0 if function == "count" else np.nan)
        table[ids] = np.sqrt(found[2] / (found[0] - 1)) if function == "std" else found[-1]
        return table


class AggregateGroups(Analyzer[Groups]):
    """Aggregates numbers, or for ``n_unique`` the ids of values.

    Args:
        folds: The fold of each row, if there are several.
        shape: The number of ids and of folds.
    """

    def __init__(
        self, function: str, x: Node, ids: Node, folds: Node | None, shape: tuple[int, int]
    ) -> None:
        self._function, self._shape = function, shape
        dtype = torch.int64 if function == "n_unique" else torch.float64
        self.results = [nodes.rows([x], dtype, ())]
        self.results += [nodes.rows([own], torch.int64, ()) for own in (ids, folds) if own]

    def summarize(self, *arrays: NDArray[Any]) -> Groups:
        (values, ids, *folds), function = arrays, self._function
        groups = ids * self._shape[1] + sum(folds)
        if function == "n_unique":
            groups = groups << _VALUE_BITS | values
        else:
            present = np.isfinite(values)
            groups, values = groups[present], values[present]
        statistics = np.zeros((_STATISTICS[function], len(values)))
        statistics[:1], statistics[1:2] = 1, values
        return Groups(function, (_combined(function, groups, statistics),))

    def finish(self, total: Groups, earlier: Groups | None) -> Groups:
        return (total if earlier is None else earlier.merge(total)).combined()

    def restore(self, state: State) -> Groups:
        function, (ids, folds) = self._function, self._shape
        groups = state.array("groups", np.int64, None)
        end = ids * folds << _VALUE_BITS * (function == "n_unique")
        state.require(((groups >= 0) & (groups < end)).all(), "groups")
        shape = _STATISTICS[function], len(groups)
        return Groups(
            function, ((groups, state.array("statistics", np.float64, *shape, finite=False)),)
        )
