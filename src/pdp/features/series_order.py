"""The time series that share an order of rows: how they are fitted, run and continued."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdp.errors import DataError
from pdp.features.date_formats import Survey, expanded, rules_for
from pdp.features.series_plan import Series, build
from pdp.features.time_series import TimeSeriesFeature, as_tuple
from pdp.ops.faults import cell_fault
from pdp.ops.series import StepKind, clock_tensor, continue_series, place_rows, series_keys
from pdp.packing.inputs import Column, Form, Input
from pdp.stats.autocorrelation import Runs

# What is remembered of each entity, by its key. Both are bytes that the kernels wrote.
Memory = Mapping[bytes, bytes]

_NUMBER_FORMATS = ("number", "integer")


class OrderKey(NamedTuple):
    """The options that features must agree on to be sorted together."""

    sort_by: str | None
    ascending: bool
    group_by: tuple[str, ...]
    format: str | None
    ties: str

    @classmethod
    def of(cls, spec: TimeSeriesFeature) -> "OrderKey":
        return cls(
            spec.sort_by, spec.sort_ascending, as_tuple(spec.group_by), spec.format, spec.ties
        )


@dataclass(frozen=True)
class TimeFindings:
    """What a pass found out about a column of times.

    Attributes:
        numbers: The formats of numbers that read all of it.
        survey: The formats of dates, in the chunks that were not all numbers.
        tied: Whether some chunk has two rows of an entity at one time.
        runs: A sample of the series, if lags are being picked.
    """

    rows: int
    numbers: frozenset[str]
    survey: Survey | None
    tied: bool
    runs: Runs | None

    def merge(self, other: "TimeFindings") -> "TimeFindings":
        mine, theirs = self.survey, other.survey
        return TimeFindings(
            self.rows + other.rows,
            self.numbers & other.numbers,
            mine.merge(theirs) if mine and theirs else mine or theirs,
            self.tied or other.tied,
            self.runs and other.runs and self.runs.merge(other.runs),
        )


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


class Order:
    """Takes three tensors: the bytes and lengths of any time and the keys, and the values."""

    def __init__(self, key: OrderKey, features: Mapping[str, TimeSeriesFeature]) -> None:
        self.key, self.names, self.format = key, list(features), key.format
        self._timed = any(feature.timed for feature in features.values())
        texts = [*as_tuple(key.sort_by), *key.group_by]
        self.inputs = [
            Input(Form.TEXT, tuple(Column(text, self.names[0], verbatim=True) for text in texts)),
            Input(Form.NUMBER, tuple(spec.source(name) for name, spec in features.items())),
        ]

    @property
    def unsettled(self) -> bool:
        """Whether the format of the times is still to be found."""
        return self.key.sort_by is not None and self.format is None

    def _clock(self) -> Tensor:
        return clock_tensor(self.format and expanded(self.format), self.key.ascending)

    def examine(
        self, data: Tensor, lengths: Tensor, values: Tensor, *, sample: bool
    ) -> TimeFindings:
        """Refuses a bad time once the format is settled."""
        numbers, survey, runs, tied = [], None, None, False
        if self.unsettled:
            tried = () if self._timed else _NUMBER_FORMATS
            numbers = [format for format in tried if _reads(data, lengths[:1], format)]
            survey = None if numbers else Survey.of(data, lengths[:1], rules_for([None]))
        elif sample:
            entities, times = place_rows(data, lengths, self._clock())
            keys = split_bytes(*series_keys(data, lengths, self._clock(), entities))
            digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
            known = entities.numpy() >= 0
            hashes = np.frombuffer(digests, np.int64)[entities.numpy()[known]]
            runs = Runs.of(hashes, times.numpy()[known], values.numpy()[:, known])
        elif self.format is not None:
            place_rows(data, lengths[:1], self._clock())
        if self.key.sort_by is not None and self.key.ties == "warn":
            # With the time as one more key, two rows share an entity only if they are tied.
            moments = place_rows(data, lengths, clock_tensor(None))[0].numpy()
            tied = bool(moments.max(initial=-1) + 1 < (moments >= 0).sum())
        return TimeFindings(lengths.shape[1], frozenset(numbers), survey, tied, runs)

    def settle(self, found: TimeFindings) -> bool:
        """Takes the format. Returns whether a cell is left that another pass has to refuse."""
        if found.numbers:
            self.format = min(found.numbers, key=_NUMBER_FORMATS.index)
            return False
        who = f"Feature {self.names[0]!r} is sorted by {self.key.sort_by!r}, which"
        if found.survey is None:
            raise DataError(f"{who} holds both fractions and integers beyond 2^53. Use one kind.")
        need = "must hold dates for a duration to count in" if self._timed else "is not all numbers"
        self.format, years = found.survey.settle(0, f"{who} {need}. It", "format")
        return years.dates < found.rows

    def warn_of_ties(self) -> None:
        warnings.warn(
            f"Feature {self.names[0]!r}: some rows have the same entity and {self.key.sort_by!r}, "
            "and are taken in input order. Check group_by, or set ties='input_order' or 'raise'.",
            stacklevel=2,
        )

    def plan(self, series: Sequence[Series]) -> None:
        self.program, self.outputs = build(series, self._clock(), unique=self.key.ties == "raise")

    def holds(self, histories: Sequence[bytes]) -> bool:
        """Whether the kernel could have written these."""
        carried = 2 * int(np.count_nonzero(self.program.steps.numpy()[:, 0] == StepKind.AVERAGE))
        tracks = 1 + len(self.names) + int(np.count_nonzero(self.program.series.numpy()[:, 0]))
        for history in histories:
            rows, rest = divmod(len(history) // 8 - carried, tracks)
            times = memoryview(history).cast("q")[carried : carried + rows].tolist()
            if rows < 1 or rest or times != sorted(times):
                return False
        return True

    def resume(
        self, data: Tensor, lengths: Tensor, values: Tensor, memory: Memory, *, outputs: bool
    ) -> tuple[Tensor, Tensor, dict[bytes, bytes]]:
        """Both outputs of rows that follow a memory, and the new memory of their entities."""
        clock = self.program.clock
        entities, times = place_rows(data, lengths, clock)
        keys = split_bytes(*series_keys(data, lengths, clock, entities))
        history = join_bytes([memory.get(key, b"") for key in keys], np.int64)
        dense, extra, *saved = continue_series(
            (entities, times, values), self.program, *history, outputs=outputs
        )
        return dense, extra, dict(zip(keys, split_bytes(*saved), strict=True))


def _reads(data: Tensor, lengths: Tensor, format: str) -> bool:
    """Whether a format reads every time. A missing one is an error in any format."""
    try:
        place_rows(data, lengths, clock_tensor(format))
    except RuntimeError as error:
        fault = cell_fault(error)
        if fault is None or fault.problem.startswith("the time is missing"):
            raise
        return False
    return True
