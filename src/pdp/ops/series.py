"""Operators on time series. They share the layouts in csrc/kernels/series.h."""

from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import register_fake

from pdp.ops.library import unknown_size

_ops = torch.ops.pdp
_place, _features = _ops.place_rows.default, _ops.series_features.default
_keys, _continue = _ops.series_keys.default, _ops.continue_series.default

# The code of a fill or of a spectrum is its index here.
FILLS = (None, "forward", "rolling_mean", "seasonal")
SPECTRA = ("amplitude", "power", "dominant", "stats")


class StepKind(IntEnum):
    LAG = 0
    DIFFERENCE = 1
    ROLLING = 2
    AVERAGE = 3
    FOURIER = 4
    WAVELET = 5
    SEASONS = 6


class Step(NamedTuple):
    """One operation on one series, as ``Step`` in C++."""

    kind: StepKind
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
    """What becomes of one number that a step gives, as ``ColumnPlan`` in C++."""

    place: int = -1
    center: float = 0.0
    divisor: float = 1.0
    stand_in: float = 0.0
    squash: bool = False
    statistic: int = 0
    parameter: float = 0.0


class Program(NamedTuple):
    """All that is computed from the series that share an order.

    Attributes:
        clock: What ``clock_tensor`` makes.
        series: int64 ``[S, 3]``: per series its fill, how far that reads, and whether in time.
        steps: A row per ``Step``.
        columns: A ``ColumnPlan`` per number that a step gives, and then one for its flag.
        constants: Each series' stand-in, then the tables that steps point to.
        width: How many places lie in the dense output.
        extra_width: How many further places lie in a second output.
        unique: Whether two rows of an entity at one time are an error.
    """

    clock: Tensor
    series: Tensor
    steps: Tensor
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
    return _place(data, lengths, clock)


def series_keys(
    data: Tensor, lengths: Tensor, clock: Tensor, entities: Tensor
) -> tuple[Tensor, Tensor]:
    """The bytes that identify each entity, and where each one's bytes end."""
    return _keys(data, lengths, clock, entities)


def series_features(
    entities: Tensor, times: Tensor, values: Tensor, program: Program
) -> tuple[Tensor, Tensor]:
    """Both float32 outputs, for series that start with these rows."""
    return _features(entities, times, values, *program)


def continue_series(
    rows: tuple[Tensor, Tensor, Tensor],
    program: Program,
    history: Tensor,
    ends: Tensor,
    *,
    outputs: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As ``series_features``, after each entity's run of ``history``. Also gives the new runs."""
    return _continue(*rows, *program, history, ends, outputs)


def _outputs(times: Tensor, rows: int, widths: tuple[int, ...]) -> tuple[Tensor, ...]:
    return tuple(times.new_empty((rows, width), dtype=torch.float32) for width in widths)


@register_fake("pdp::place_rows")
def _(data: Tensor, lengths: Tensor, clock: Tensor) -> tuple[Tensor, Tensor]:
    rows = lengths.shape[1]
    return lengths.new_empty(rows), lengths.new_empty(rows, dtype=torch.int64)


@register_fake("pdp::series_keys")
def _(data: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return data.new_empty(unknown_size()), data.new_empty(unknown_size(), dtype=torch.int64)


@register_fake("pdp::series_features")
def _(entities: Tensor, times: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return _outputs(times, times.shape[0], rest[6:8])


@register_fake("pdp::continue_series")
def _(entities: Tensor, times: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, history, ends, outputs = rest
    made = _outputs(times, times.shape[0] if outputs else 0, rest[6:8])
    return *made, history.new_empty(unknown_size()), ends.new_empty(ends.shape)
