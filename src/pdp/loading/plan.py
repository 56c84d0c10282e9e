"""Decides which rows of which splits go into which batches.

The plan is arithmetic on row counts. It reads no data and holds no state, so every rank works out
the same one by itself, and any position in an epoch can be reached without the work before it.
"""

import hashlib
import itertools
import math
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from pdp.loading.groups import Bundles

T = TypeVar("T")

# A split's rows are spread over this many windows, so that the next split can load meanwhile.
WINDOWS_PER_SPLIT = 4
_LEAST_WINDOW_ROWS = 16_384
_GOLDEN = 0.6180339887498949
_DEFAULT_BUFFER_ROWS, _DEFAULT_BUFFER_SPLITS = 250_000, 4


class RowRange(NamedTuple):
    """Rows ``start:stop`` of a split; when shuffling, of its random order in that cycle.

    A cycle is one pass over a source. Without weights, it is the epoch. Ranges sort by their place
    in the data.
    """

    cycle: int
    split: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


RowRanges = list[RowRange]


@dataclass(frozen=True)
class BatchWindow:
    """Some batches of one consumer, and the rows that they are made of.

    Attributes:
        epoch: The epoch.
        steps: The number of each batch in its rank's epoch.
        sizes: The rows of each batch. Rows beyond their sum are dropped.
        streams: The rows, as runs to be mixed evenly.
        splits: The distinct splits that the rows come from.
    """

    epoch: int
    steps: range
    sizes: list[int]
    streams: list[RowRanges]
    splits: list[int]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The order of all rows, for every epoch and consumer.

    Attributes:
        rows: The rows of each split, after any filter.
        sources: The numbers of each source's splits.
        weights: Each source's share of an epoch, or None for all rows once.
        ages: With ``newest_first``, a number for each split that is lower for newer ones.
        bundles: With ``group_by``, the bundles of rows, which everything here counts as one row.
    """

    rows: Sequence[int]
    sources: Sequence[range]
    weights: Sequence[float] | None
    ages: Sequence[int] | None
    batch_size: int
    world_size: int
    drop_last: bool
    shuffle: bool
    shuffle_buffer: int | None
    seed: int
    bundles: Bundles | None = None

    @cached_property
    def steps(self) -> int:
        """The batches of each rank in an epoch."""
        total, step = sum(self.rows), self.world_size * self.batch_size
        return total // step if self.drop_last else -(-total // step)

    @cached_property
    def width(self) -> int:
        """The number of splits of each source that are read from at the same time."""
        if not self.shuffle:
            return 1
        rows = self._typical_rows * self.bundled
        if self.shuffle_buffer is None:
            return max(_DEFAULT_BUFFER_SPLITS, -(-_DEFAULT_BUFFER_ROWS // rows))
        return max(2, -(-self.shuffle_buffer // rows))

    @property
    def bundled(self) -> int:
        """About how many rows of data the plan counts as one."""
        return 1 if self.bundles is None else self.bundles.rows

    @cached_property
    def _typical_rows(self) -> int:
        """The mean split size weighted by rows, on which a few small files have little effect."""
        return max(1, sum(rows * rows for rows in self.rows) // max(1, sum(self.rows)))

    def seed_for(self, *purpose: str | int) -> int:
        """An independent seed for each random choice."""
        digest = hashlib.blake2b(repr((self.seed, *purpose)).encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little") >> 1

    def steps_from(
        self, epoch: int, step: int, lanes: int, repeat: bool
    ) -> Iterator[tuple[int, range]]:
        """Yields one consumer's steps in each epoch. ``lanes`` DataLoader workers take turns."""
        while True:
            if steps := range(step, self.steps, lanes):
                yield epoch, steps
            if not repeat:
                return
            epoch, step = epoch + 1, step + lanes * len(steps) - self.steps

    def windows(self, epoch: int, rank: int, wanted: range) -> Iterator[BatchWindow]:
        """The windows that hold these steps, which ``steps_from`` gave."""
        lanes, lane = wanted.step, wanted.start % wanted.step
        steps = range(lane, self.steps, lanes)
        total, ranks = sum(self.rows), self.world_size
        of_ranks = [total // ranks + (other < total % ranks) for other in range(ranks)]
        sources = self._share(self._epoch(epoch), of_ranks, rank, ("ranks", epoch))

        short = self._short_steps(of_ranks[rank])
        of_lanes = [self.batch_size * len(range(i, self.steps, lanes)) for i in range(lanes)]
        for step, size in short.items():
            of_lanes[step % lanes] -= self.batch_size - size
        of_lanes[min(lanes, self.steps) - 1] += of_ranks[rank] - sum(of_lanes)
        sources = self._share(sources, of_lanes, lane, ("lanes", epoch, rank))

        rng = random.Random(self.seed_for("streams", epoch, rank, lane))
        supply = _RowSupply(stream for pieces in sources for stream in self._streams(pieces, rng))
        least = -(-_LEAST_WINDOW_ROWS // self.bundled)
        rows = max(least, self.width * self._typical_rows // WINDOWS_PER_SPLIT)
        batches = -(-rows // self.batch_size)
        for first in range(0, len(steps), batches):
            these = steps[first : first + batches]
            sizes = [short.get(step, self.batch_size) for step in these]
            streams = supply.take(supply.left if these[-1] == steps[-1] else sum(sizes))
            if these[-1] >= wanted.start:
                streams = [stream for stream in streams if stream] or self._no_rows()
                splits = list(dict.fromkeys(piece.split for own in streams for piece in own))
                splits = splits if self.bundles is None else self.bundles.splits(splits)
                yield BatchWindow(epoch, these, sizes, streams, splits)

    def _no_rows(self) -> list[RowRanges]:
        """Names the smallest split, because an empty batch still needs its column types."""
        _, smallest = min((rows, split) for split, rows in enumerate(self.rows) if rows)
        return [[RowRange(0, smallest, 0, 0)]]

    def _short_steps(self, rows: int) -> dict[int, int]:
        """The sizes of the last batches of a rank with this many rows."""
        if self.drop_last:
            return {}
        last = self.steps - 1
        left = rows - last * self.batch_size
        if left or not last or self.batch_size == 1:
            return {last: left}
        # Another rank needs a step for one extra row. Halving a batch avoids an empty one here.
        return {last - 1: (self.batch_size + 1) // 2, last: self.batch_size // 2}

    def _epoch(self, epoch: int) -> list[RowRanges]:
        """Each source's rows in an epoch. A weighted source goes on where it last stopped."""
        sizes = [sum(self.rows[split] for split in splits) for splits in self.sources]
        # In whole numbers, so that a weight of 0 cannot gain a row by rounding.
        most = max(self.weights or [1])
        shares = sizes if self.weights is None else [round(w / most * 1e15) for w in self.weights]
        quotas = _apportion(sum(sizes), shares, sum(shares) // 2)
        found = []
        for splits, size, quota in zip(self.sources, sizes, quotas, strict=True):
            if quota:
                first, skipped = divmod(epoch * quota, size)
                cycles = range(first, first + math.ceil((skipped + quota) / size))
                supply = _RowSupply([[piece for c in cycles for piece in self._cycle(splits, c)]])
                supply.take(skipped)
                found.append(sorted(supply.take(quota)[0]))
        return found

    def _cycle(self, splits: range, cycle: int) -> RowRanges:
        pieces = [
            RowRange(cycle, split, 0, self.rows[split]) for split in splits if self.rows[split]
        ]
        if not self.shuffle:
            return pieces
        return self._mixed(pieces, random.Random(self.seed_for("cycle", splits.start, cycle)))

    def _mixed(self, pieces: RowRanges, rng: random.Random) -> RowRanges:
        mixed, ages = _permuted(pieces, rng), self.ages
        return mixed if ages is None else sorted(mixed, key=lambda p: (p.cycle, ages[p.split]))

    def _share(
        self, sources: list[RowRanges], quotas: list[int], mine: int, purpose: tuple[str | int, ...]
    ) -> list[RowRanges]:
        """One consumer's part of each source, cutting as few splits in two as it can."""
        if len(quotas) == 1:
            return sources
        if self.shuffle or self.ages is not None:
            rng = random.Random(self.seed_for(*purpose)) if self.shuffle else None
            sources = [_dealt(pieces, len(quotas), rng) for pieces in sources]
        supply = _RowSupply(sources)
        for quota in quotas[:mine]:
            supply.take(quota)
        return [sorted(pieces) for pieces in supply.take(quotas[mine])]

    def _streams(self, pieces: RowRanges, rng: random.Random) -> list[RowRanges]:
        """Divides the ranges into streams to be mixed. Each is one shuffled stretch of the data."""
        if not self.shuffle or not pieces:
            return [pieces]
        count = min(self.width, len(pieces))
        if self.ages is not None:
            mixed = self._mixed(pieces, rng)
            return [mixed[i::count] for i in range(count)]
        cuts = [len(pieces) * i // count for i in range(count + 1)]
        return [_permuted(pieces[start:stop], rng) for start, stop in itertools.pairwise(cuts)]


class _RowSupply:
    """Streams that rows are taken from, in proportion, so that all run out together."""

    def __init__(self, streams: Iterable[RowRanges]) -> None:
        self._streams = [deque(stream) for stream in streams]
        self._left = [sum(piece.rows for piece in stream) for stream in self._streams]
        self._rounding = _GOLDEN

    @property
    def left(self) -> int:
        return sum(self._left)

    def take(self, rows: int) -> list[RowRanges]:
        taken: list[RowRanges] = [[] for _ in self._streams]
        # The rounding varies, or a stream whose share is under one row would never be read.
        self._rounding = (self._rounding + _GOLDEN) % 1
        for i, wanted in enumerate(_apportion(rows, self._left, int(self._rounding * self.left))):
            self._left[i] -= wanted
            while wanted:
                piece = self._streams[i].popleft()
                if piece.rows > wanted:
                    self._streams[i].appendleft(piece._replace(start=piece.start + wanted))
                    piece = piece._replace(stop=piece.start + wanted)
                taken[i].append(piece)
                wanted -= piece.rows
        return taken


def _apportion(total: int, weights: Sequence[int], nudge: int) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to ``total``.

    ``nudge``, which is less than the sum of the weights, shifts where they are rounded up.
    """
    if not total:
        return [0] * len(weights)
    running = list(itertools.accumulate(weights))
    cuts = [(total * so_far + nudge) // running[-1] for so_far in running[:-1]]
    return [stop - start for start, stop in itertools.pairwise([0, *cuts, total])]


def _permuted(items: Iterable[T], rng: random.Random) -> list[T]:
    # Of the methods of Random, only random() is promised to stay the same across versions.
    return sorted(items, key=lambda _: rng.random())


def _dealt(pieces: RowRanges, hands: int, rng: random.Random | None) -> RowRanges:
    """Orders the ranges so that each of ``hands`` equal parts of the list spans all the data."""
    if 0 < len(pieces) < 2 * hands:
        parts = min(hands, math.ceil(2 * hands / len(pieces)))
        pieces = [part for piece in pieces for part in _cut(piece, parts)]
    held: list[RowRanges] = [[] for _ in range(hands)]
    for first in range(0, len(pieces), hands):
        order = held if rng is None else _permuted(held, rng)
        for hand, piece in zip(order, pieces[first : first + hands], strict=False):
            hand.append(piece)
    return [piece for hand in held for piece in hand]


def _cut(piece: RowRange, parts: int) -> RowRanges:
    cuts = sorted({piece.start + piece.rows * i // parts for i in range(parts + 1)})
    return [piece._replace(start=start, stop=stop) for start, stop in itertools.pairwise(cuts)]
