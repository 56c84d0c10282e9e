"""Reads a stage's saved state, trusting none of it."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from pdp.errors import SavedFileError
from pdp.stats.histogram import Histograms

T = TypeVar("T")


def prefixed(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """The state of a part, under the names that ``State.within(prefix)`` reads."""
    return {f"{prefix}.{name}": value for name, value in state.items()}


def histogram_state(histograms: Histograms) -> dict[str, Any]:
    buckets, shapes = histograms.to_tensors()
    return {"buckets": buckets, "bucket_shapes": shapes, "rows": histograms.rows}


class State:
    """Tensors and JSON values by name. Each is checked as it is taken."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix

    def within(self, prefix: str) -> "State":
        return State(self._values, f"{self._prefix}{prefix}.")

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._values

    def require(self, condition: object, name: str, problem: str = "is not valid") -> None:
        if not condition:
            raise SavedFileError(f"its entry {self._prefix + name!r} {problem}")

    def value(self, name: str, kind: type[T]) -> T:
        self.require(name in self, name, "is missing")
        value = self._values[self._prefix + name]
        self.require(isinstance(value, kind), name, f"is not a {kind.__name__}")
        return value

    def values(self, name: str, kind: Any, count: int) -> list[Any]:
        """A list of ``count`` values of a type, or of a union of types."""
        values = self.value(name, list)
        self.require(len(values) == count and all(isinstance(v, kind) for v in values), name)
        return values

    def tensor(
        self, name: str, dtype: torch.dtype, *shape: int | None, finite: bool = True
    ) -> Tensor:
        """A tensor of this dtype and shape, where None is any size."""
        tensor = self.value(name, Tensor)
        fits = tensor.dim() == len(shape) and all(
            size in (None, found) for size, found in zip(shape, tensor.shape, strict=True)
        )
        problem = f"is {tensor.dtype} {list(tensor.shape)}, not {dtype} {list(shape)}"
        self.require(fits and tensor.dtype == dtype, name, problem)
        if finite and dtype.is_floating_point:
            self.require(tensor.isfinite().all(), name, "is not finite")
        return tensor

    def offsets(self, name: str, runs: int, total: int) -> Tensor:
        """int64 offsets that cut ``total`` items into ``runs`` runs."""
        offsets = self.tensor(name, torch.int64, runs + 1)
        rising = (offsets[1:] >= offsets[:-1]).all()
        self.require(offsets[0] == 0 and offsets[-1] == total and rising, name)
        return offsets

    def histograms(self, columns: int) -> Histograms:
        """What ``histogram_state`` wrote."""
        buckets = self.tensor("buckets", torch.float64, None, 3)
        shapes = self.tensor("bucket_shapes", torch.int64, columns, 2)
        self.require((shapes >= 0).all() and (shapes[:, 1] < 64).all(), "bucket_shapes")
        self.require(shapes[:, 0].sum() == len(buckets) and (buckets[:, 2] >= 1).all(), "buckets")
        return Histograms.from_tensors(buckets, shapes, self.value("rows", int))
