"""The native operators on time series, and the plans that they take (csrc/kernels/series)."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

import pdp.ops.library  # noqa: F401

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


class WindowPlan(NamedTuple):
    """All that is computed from the series that share an order.

    Attributes:
        clock: What ``clock_tensor`` makes.
        series: int64 ``[S, 3]``: per series its fill, how far that reads, and whether in time.
        operations: A row per ``WindowOperation``.
        columns: A ``ColumnPlan`` per number that an operation gives, and then one for its flag.
        constants: Each series' stand-in, then the tables that operations point to.
        width: How many places lie in the dense output.
        extra_width: How many further places lie in a second output.
        unique: Whether two rows of an entity at one time are an error.
    """

    clock: Tensor
    series: Tensor
    operations: Tensor
    columns: Tensor
    constants: Tensor
    width: int
    extra_width: int
    unique: bool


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


def continue_series(
    rows: tuple[Tensor, Tensor, Tensor],
    plan: WindowPlan,
    history: Tensor,
    ends: Tensor,
    *,
    outputs: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As ``window``, after each entity's run of ``history``. Also gives the new runs."""
    return _operators.continue_series.default(*rows, *plan, history, ends, outputs)


def window(plan: WindowPlan, subject: Tensor, *packed: Tensor) -> tuple[Tensor, Tensor]:
    """Both float32 outputs, for series that start with these rows.

    ``packed`` is the text of any time and of the keys, and then the values. ``subject`` is the
    UTF-8 of what an error calls the column of times.
    """
    return _operators.window.default(*packed, *plan, subject)
