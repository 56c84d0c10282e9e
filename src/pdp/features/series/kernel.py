"""The native operators on time series, and the plans that they take (csrc/kernels/series)."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import pdp.ops.shapes  # noqa: F401

_operators = torch.ops.pdp

# The code of a fill or of a spectrum is its index here.
FILLS = (None, "forward", "rolling_mean", "seasonal")
SPECTRA = ("amplitude", "power", "dominant", "stats")


class WindowKind(IntEnum):
    LAG = 0
    DIFFERENCE = 1
    ROLLING = 2
    AVERAGE = 3
    FOURIER = 4
    WAVELET = 5
    SEASONS = 6


class WindowOperation(NamedTuple):
    """One operation on one series, as ``WindowOperation`` in C++."""

    kind: WindowKind
    series: int
    length: int
    timed: bool
    current: bool
    spacing: int = 0
    first: int = 0
    second: int = 0
    constants: int = 0
    columns: int = 1


class ColumnPlan(NamedTuple):
    """What becomes of one number that an operation gives, as ``ColumnPlan`` in C++."""

    place: int = -1
    center: float = 0.0
    divisor: float = 1.0
    stand_in: float = 0.0
    squash: bool = False
    statistic: int = 0
    parameter: float = 0.0


class ListPlan(NamedTuple):
    """One history, as ``ListPlan`` in C++. The series -1 lists the times of the events."""

    series: int
    length: int
    within: int
    whole: bool


class Ties(IntEnum):
    INPUT_ORDER = 0
    RAISE = 1
    INDEPENDENT = 2


class WindowRules(NamedTuple):
    """As ``WindowRules`` in C++.

    Attributes:
        filtered: Whether a last row of values says which rows are events.
        width: How many places lie in the dense output.
        extra_width: How many further places lie in a second output.
    """

    ties: Ties = Ties.INPUT_ORDER
    horizon: int = 1
    timed_horizon: bool = False
    filtered: bool = False
    width: int = 0
    extra_width: int = 0
    name: int = 0


def table(rows: Sequence[Any], dtype: type, *width: int) -> Tensor:
    """Rows of a plan as a tensor, which has its width even if there are none."""
    return torch.from_numpy(np.array(rows, dtype).reshape(len(rows), *width))


_NO_STATES = tuple(table([], np.uint8 if at == 1 else np.int64) for at in range(5))


class WindowPlan(NamedTuple):
    """All that is computed from the series, or from the histories, that share an order.

    Attributes:
        clock: What ``clock_tensor`` makes.
        series: int64 ``[S, 3]``: per series its fill, how far that reads, and whether in time.
        operations: A row per ``WindowOperation``.
        columns: A ``ColumnPlan`` per number that an operation gives, and then one for its flag.
        constants: Each series' stand-in, then the tables that operations point to.
        lists: A row per ``ListPlan``.
        subject: The UTF-8 of what an error calls the column of times.
        tails: The state of each entity before the last partial fit, and then at its end, both as
            ``entity_states`` returns them.
    """

    clock: Tensor = table([], np.uint8)
    series: Tensor = table([], np.int64, 3)
    operations: Tensor = table([], np.int64, len(WindowOperation._fields))
    columns: Tensor = table([], np.float64, len(ColumnPlan._fields))
    constants: Tensor = table([], np.float64)
    lists: Tensor = table([], np.int64, len(ListPlan._fields))
    subject: Tensor = table([], np.uint8)
    tails: tuple[Tensor, ...] = _NO_STATES * 2
    rules: WindowRules = WindowRules()

    def tensors(self) -> list[Tensor]:
        return [*self[:7], *self.tails]


def clock_tensor(format: str | None, ascending: bool = True) -> Tensor:
    """How times are read: as a ``"number"``, an ``"integer"``, a date, or with None not at all."""
    text = "" if format is None else ("+" if ascending else "-") + format
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def place_rows(data: Tensor, lengths: Tensor, clock: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's entity (int32) and time (int64), from packed text: any time, then the keys.

    Entities are numbered as they first appear, and a row with a missing key gets -1.
    """
    return _operators.place_rows.default(data, lengths, clock)


def series_keys(
    data: Tensor, lengths: Tensor, clock: Tensor, entities: Tensor
) -> tuple[Tensor, Tensor]:
    """The bytes that identify each entity, and where each one's bytes end."""
    return _operators.series_keys.default(data, lengths, clock, entities)


def last_events(placed: Sequence[Tensor], plan: WindowPlan, earlier: int) -> Tensor:
    """The indexes of the events that later rows can read, by entity and time.

    ``placed`` is their entities, times and values. The first ``earlier`` events come from an
    earlier fit, and count once where the others repeat them.
    """
    return _operators.last_events.default(*placed, plan.tensors(), [*map(int, plan.rules)], earlier)


def entity_states(
    placed: Sequence[Tensor], keys: Tensor, key_ends: Tensor, plan: WindowPlan
) -> tuple[Tensor, ...]:
    """The state of each entity after its events, as ``FrozenStates`` in C++."""
    rules = [*map(int, plan.rules)]
    return tuple(_operators.entity_states.default(*placed, keys, key_ends, plan.tensors(), rules))


# Takes packed text and values, and a plan's tensors and rules.
window = _operators.window.default
