"""The order of a time series' rows, and what a fit finds out about its column of times."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdp.analyzers.autocorrelation import Runs
from pdp.analyzers.base import Analyzer
from pdp.analyzers.date_formats import expanded
from pdp.analyzers.dates import Survey
from pdp.errors import DataError
from pdp.features.series.kernel import clock_tensor, place_rows, series_keys
from pdp.ops.faults import Cause, cell_fault
from pdp.program import nodes
from pdp.program.layout import Form
from pdp.program.nodes import Node

_NUMBER_FORMATS = ("number", "integer")


class Order(NamedTuple):
    """The options that features must agree on to be sorted together."""

    sort_by: str | None
    ascending: bool
    group_by: tuple[str, ...]
    format: str | None
    ties: str

    def clock(self) -> Tensor:
        return clock_tensor(self.format and expanded(self.format), self.ascending)


def split_bytes(words: Tensor, ends: Tensor) -> list[bytes]:
    """The runs of a flat tensor."""
    joined = words.numpy().tobytes()
    cuts = [0, *(ends.numpy() * words.element_size()).tolist()]
    return [joined[start:end] for start, end in pairwise(cuts)]


def join_bytes(runs: Sequence[bytes], dtype: type[np.integer]) -> tuple[Tensor, Tensor]:
    """What ``split_bytes`` takes."""
    words = np.frombuffer(bytearray().join(runs), dtype)
    ends = np.fromiter(accumulate(map(len, runs)), np.int64, len(runs)) // words.itemsize
    return torch.from_numpy(words), torch.from_numpy(ends)


@dataclass(frozen=True)
class TimeFindings:
    """What a pass found out about a column of times.

    Attributes:
        numbers: The formats of numbers that read all of it.
        survey: The formats of dates, in the chunks that were not all numbers.
        tied: Whether some chunk has two rows of an entity at one time.
    """

    rows: int
    numbers: frozenset[str]
    survey: Survey | None
    tied: bool

    def merge(self, other: "TimeFindings") -> "TimeFindings":
        mine, theirs = self.survey, other.survey
        survey = mine.merge(theirs) if mine and theirs else mine or theirs
        return TimeFindings(
            self.rows + other.rows, self.numbers & other.numbers, survey, self.tied or other.tied
        )

    def settle(self, who: str, timed: bool) -> tuple[str, bool]:
        """Returns the format, and whether a cell is left that it does not read."""
        if self.numbers:
            return min(self.numbers, key=_NUMBER_FORMATS.index), False
        if self.survey is None:
            raise DataError(f"{who} holds both fractions and integers beyond 2^53. Use one kind.")
        need = "must hold dates for a duration to count in" if timed else "is not all numbers"
        format, years = self.survey.settle(f"{who} {need}. It")
        return format, years.dates < self.rows


class ExamineTimes(Analyzer[TimeFindings]):
    """Looks for a format and for ties. Once the order has a format, it refuses a bad time."""

    def __init__(self, texts: Sequence[Node], order: Order, timed: bool) -> None:
        self.results, self._order, self._timed = nodes.packed(Form.TEXT, texts), order, timed

    def summarize(self, *arrays: NDArray[Any]) -> TimeFindings:
        data, lengths = map(torch.from_numpy, arrays)
        numbers, survey, tied = [], None, False
        if self._order.format is None:
            tried = () if self._timed else _NUMBER_FORMATS
            numbers = [format for format in tried if _reads(data, lengths[:1], format)]
            survey = None if numbers else Survey.of(arrays[0], arrays[1][0])
        else:
            place_rows(data, lengths[:1], self._order.clock())
        if self._order.ties == "warn":
            # With the time as one more key, two rows share an entity only if they are tied.
            moments = place_rows(data, lengths, clock_tensor(None))[0].numpy()
            tied = bool(moments.max(initial=-1) + 1 < (moments >= 0).sum())
        return TimeFindings(lengths.shape[1], frozenset(numbers), survey, tied)


class SampleRuns(Analyzer[Runs]):
    """Keeps unbroken runs of one series, to pick its lags from."""

    def __init__(self, texts: Sequence[Node], value: Node, order: Order) -> None:
        self.results = [*nodes.packed(Form.TEXT, texts), *nodes.packed(Form.NUMBER, [value])]
        self._order = order

    def summarize(self, *arrays: NDArray[Any]) -> Runs:
        (data, lengths), clock = map(torch.from_numpy, arrays[:2]), self._order.clock()
        entities, times = place_rows(data, lengths, clock)
        keys = split_bytes(*series_keys(data, lengths, clock, entities))
        digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
        known = entities.numpy() >= 0
        hashes = np.frombuffer(digests, np.int64)[entities.numpy()[known]]
        return Runs.of(hashes, times.numpy()[known], arrays[2][:, known])


def _reads(data: Tensor, lengths: Tensor, format: str) -> bool:
    """Whether a format reads every time. A missing one is an error in any format."""
    try:
        place_rows(data, lengths, clock_tensor(format))
    except RuntimeError as error:
        fault = cell_fault(error)
        if fault is None or fault.cause == Cause.MISSING_TIME:
            raise fault or error from None
        return False
    return True
