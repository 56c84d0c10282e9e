"""Keeps rows that share a key, such as the candidates of one query, in one batch.

Whole groups are packed into bundles, and a batch is a fixed number of bundles. The plan then deals
out bundles as it otherwise deals out rows, so ranks, workers and resuming work as they always do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pdp.analyzers.vocabulary import Rule, Vocabulary
from pdp.backends.cpu import Program
from pdp.errors import DataError, OptionError
from pdp.loading.picking import PART
from pdp.program import nodes, steps
from pdp.program.layout import Column, Form
from pdp.schema import MISSING_ID
from pdp.sources.dataset import Chunk

Indices = NDArray[np.int64]

# All rows from the first of a group to its last are in memory at once.
_FARTHEST_APART = 5_000_000
# Smaller bundles mix better, and may cost this many more batches than the fullest ones.
_MOST_WASTE = 1.1
_ODD = np.int64(0x2545F4914F6CDD1D)


class Runs(NamedTuple):
    """Neighbouring rows with one key. ``keys`` has a hash of each, or ``MISSING_ID``."""

    keys: Indices
    lengths: Indices


def checked_columns(group_by: object) -> tuple[str, ...]:
    names = tuple(group_by) if isinstance(group_by, list | tuple) else (group_by,)
    if not names or not all(isinstance(name, str) and name for name in names):
        raise OptionError(
            f"Loader: group_by must be the name of a column or a list of names, got {group_by!r}."
        )
    return names


def runs_of(columns: Sequence[str], chunk: Chunk) -> Runs:
    """Finds the runs of a chunk. A row whose key is missing is a run of its own."""
    table = Vocabulary.unfitted(Rule(max_size=0, oov_buckets=2**62)).table
    hashed = [steps.lookup(steps.read(Form.TEXT, Column(own, own)), table) for own in columns]
    hashes = Program([nodes.rows(hashed, torch.int64)])(chunk)[0].numpy()
    keys = hashes[:, 0]
    for column in hashes.T[1:]:
        keys = keys * _ODD + column
    missing = (hashes == MISSING_ID).any(1)
    keys = np.where(missing, MISSING_ID, keys)
    starts = np.flatnonzero(missing | (keys != np.append(MISSING_ID, keys[:-1])))
    return Runs(keys[starts], np.diff(starts, append=len(keys)))


@dataclass(frozen=True)
class Groups:
    """Where the rows of each group lie. Rows are numbered through all splits.

    Attributes:
        starts: The first row of each run. The runs of a group follow one another.
        lengths: The rows of each run.
        bounds: The first run of each group, and then the number of runs.
        edges: The first row of each split, and then the number of rows.
        sources: The source of each split.
    """

    starts: Indices
    lengths: Indices
    bounds: Indices
    edges: Indices
    sources: Indices
    _bundles: dict[tuple[int, bool, int], "Bundles"] = field(default_factory=dict)

    @classmethod
    def of(cls, found: Iterable[Runs], sources: Sequence[int], seed: int | None) -> "Groups":
        """Takes the runs of each split. With a seed, the groups that start in a split are mixed."""
        splits: list[Runs] = []
        count, checked = 0, _FARTHEST_APART // 2
        for runs in found:
            splits.append(runs)
            # Data that is in no order is refused before all of it has been read.
            if (count := count + len(runs.keys)) > 2 * checked:
                cls._arranged(splits, sources[: len(splits)], None)
                checked = count
        return cls._arranged(splits, sources, seed)

    @classmethod
    def _arranged(cls, splits: list[Runs], sources: Sequence[int], seed: int | None) -> "Groups":
        none = Runs(np.empty(0, np.int64), np.empty(0, np.int64))
        keys, lengths = map(np.concatenate, zip(none, *splits, strict=True))
        edges = np.cumsum([0, *(runs.lengths.sum() for runs in splits)])
        starts, owners = lengths.cumsum() - lengths, np.array(sources, np.int64)
        homes = np.repeat(np.arange(len(splits)), [len(runs.keys) for runs in splits])
        keys = np.where(keys == MISSING_ID, ~starts, keys) * _ODD + owners[homes]
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        leaders = firsts[inverse]
        if (apart := (starts - starts[leaders]).max(initial=0)) > _FARTHEST_APART:
            raise DataError(
                f"Loader: rows with the same value of group_by lie {apart:,} rows apart, and the "
                f"limit is {_FARTHEST_APART:,}. Sort the data by those columns."
            )
        places = np.arange(len(keys))
        places = places if seed is None else (places + np.int64(seed % 2**62)) * _ODD
        order = np.lexsort((places[leaders], homes[leaders]))
        bounds = np.flatnonzero(np.diff(leaders[order], prepend=-1, append=-1))
        return cls(starts[order], lengths[order], bounds if len(keys) else edges[:1], edges, owners)

    def bundles(self, batch_size: int, mixed: bool, ranks: int) -> "Bundles":
        if (key := (batch_size, mixed, ranks)) not in self._bundles:
            self._bundles[key] = Bundles(self, batch_size, mixed=mixed, ranks=ranks)
        return self._bundles[key]

    def split_of(self, rows: Indices) -> Indices:
        return np.searchsorted(self.edges, rows, side="right") - 1


class Bundles:
    """Groups packed so that a batch has at most ``batch_size`` rows, unless one group has more.

    Args:
        mixed: Whether a batch should consist of many bundles, so that each epoch mixes them anew.
        ranks: The number of bundles is made a multiple of this, if there are groups enough.

    Attributes:
        per_batch: The bundles in a batch.
        rows: The most rows that are meant to be in a bundle.
        counts: How many bundles start in each split.
    """

    def __init__(self, groups: Groups, batch_size: int, *, mixed: bool, ranks: int) -> None:
        self._groups = groups
        ends = np.append(0, groups.lengths.cumsum())[groups.bounds]
        sources = groups.sources[groups.split_of(groups.starts[groups.bounds[:-1]])]
        stops = np.searchsorted(sources, sources, side="right")
        cuts, count = _packed(ends, stops, batch_size), 1
        tried = batch_size // int(np.diff(ends).max(initial=1)) if mixed else 1
        while tried > 1 and count == 1:
            smaller = _packed(ends, stops, batch_size // tried)
            if len(smaller) - 1 <= _MOST_WASTE * tried * (len(cuts) - 1):
                cuts, count = smaller, tried
            tried //= 2
        if short := -(len(cuts) - 1) % ranks:
            cuts = np.union1d(cuts, np.setdiff1d(np.arange(len(ends)), cuts)[-short:])
        self.per_batch, self.rows = count, batch_size // count
        self._bounds = groups.bounds[cuts]
        homes = groups.split_of(groups.starts[self._bounds[:-1]])
        self._firsts = np.searchsorted(homes, np.arange(len(groups.edges)))
        self.counts: list[int] = np.diff(self._firsts).tolist()

    def splits(self, homes: Iterable[int]) -> list[int]:
        """The splits that hold rows of the bundles which start in these."""
        found: dict[int, None] = {}
        for home in homes:
            runs = slice(*self._bounds[self._firsts[home : home + 2]])
            found |= dict.fromkeys(
                np.unique(self._groups.split_of(self._groups.starts[runs])).tolist()
            )
        return list(found)

    def rows_of(self, picks: Indices, splits: Sequence[int]) -> tuple[Indices, Indices]:
        """Returns the picks of these bundles' rows, and where each bundle starts among them."""
        groups, (parts, numbers) = self._groups, np.divmod(picks, PART)
        bundles = self._firsts[splits][parts] + numbers
        counts = self._bounds[bundles + 1] - self._bounds[bundles]
        runs = _ranges(self._bounds[bundles], counts)
        starts, lengths = groups.starts[runs], groups.lengths[runs]
        owners, places = groups.split_of(starts), np.zeros(len(groups.edges), np.int64)
        places[splits] = np.arange(len(splits)) * PART
        rows = _ranges(starts - groups.edges[owners] + places[owners], lengths)
        return rows, np.append(0, lengths.cumsum())[np.append(0, counts.cumsum())]


def _packed(ends: Indices, stops: Indices, rows: int) -> Indices:
    """The first group of each bundle, and then the number of groups. No bundle passes a stop."""
    fitting = np.searchsorted(ends, ends[:-1] + rows, side="right") - 1
    following, cuts = fitting.clip(np.arange(1, len(ends)), stops), [0]
    while cuts[-1] < len(following):
        cuts.append(following.item(cuts[-1]))
    return np.array(cuts)


def _ranges(starts: Indices, lengths: Indices) -> Indices:
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
