"""The base class and helpers of the layers on series."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pdp.errors import DataError
from pdp.features import options
from pdp.nn.layer import CheckedModule


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]


def trailing_windows(series: Tensor, window: int, *, include_current: bool) -> Tensor:
    """The window that ends at each step: ``[..., T]`` becomes ``[..., T, window]``."""
    padded = pad(series, (window - include_current, 0), value=math.nan)
    return padded.unfold(-1, window, 1)[..., : series.shape[-1], :]


class SeriesLayer(CheckedModule):
    """The base class of the layers on series.

    ``_compute`` maps ``[B, F, T]`` to ``[B, F, K]`` or ``[B, F, T, K]``, where NaN is missing.
    """

    def __init__(self, impute: float) -> None:
        super().__init__()
        self.impute = impute
        if not options.is_number(impute):
            options.refuse(self, "impute", "a finite number")

    def _check_counts(self, option: str) -> None:
        counts = getattr(self, option)
        if not counts or not all(type(count) is int and count > 0 for count in counts):
            options.refuse(self, option, "a list of positive integers")

    def _require_steps(self, series: Tensor, steps: int) -> None:
        if series.shape[-1] < steps:
            raise DataError(f"{self} needs at least {steps} steps, got {series.shape[-1]}.")

    def _compute(self, series: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (2, 3) or not x.is_floating_point():
            raise DataError(
                f"{type(self).__name__} takes floats [B, T, F] or [B, T], got "
                f"{x.dtype} {list(x.shape)}."
            )
        series = x[:, None] if x.dim() == 2 else x.transpose(1, 2)
        self._require_steps(series, 1)
        # Sums over a window would lose too much in half precision.
        series = series.to(torch.promote_types(x.dtype, torch.float32))
        found = self._compute(series.masked_fill(series.isinf(), math.nan))
        found = found.masked_fill(found.isnan(), self.impute)
        return found.movedim(1, -2).flatten(-2).to(x.dtype)

    def extra_repr(self) -> str:
        shown = (name for name in vars(self) if name != "training" and not name.startswith("_"))
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
