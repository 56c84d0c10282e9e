"""Reads fitted values that may come from a file, trusting none of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdp.errors import SavedFileError


class State:
    """NumPy arrays and JSON values by name. Each is checked as it is taken.

    Attributes:
        slow_checks: Checks that the loader of a file runs together at the end, in parallel.
    """

    def __init__(self, entries: Mapping[str, Any], prefix: str = "") -> None:
        self._entries, self._prefix = entries, prefix
        self.slow_checks: list[Callable[[], object]] = []

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def state(self) -> dict[str, Any]:
        """All the entries, for saving them again."""
        return dict(self._entries)

    def require(self, condition: object, name: str, problem: str = "is not valid") -> None:
        if not condition:
            raise SavedFileError(f"its entry {self._prefix + name!r} {problem}")

    def value(self, name: str, kind: Any) -> Any:
        """A value of a type, or of a union of types."""
        self.require(name in self, name, "is missing")
        self.require(isinstance(self._entries[name], kind), name, "has the wrong type")
        return self._entries[name]

    def values(self, name: str, kind: Any, count: int) -> list[Any]:
        """A list of ``count`` such values."""
        values: list[Any] = self.value(name, list)
        self.require(len(values) == count and all(isinstance(v, kind) for v in values), name)
        return values

    def array(
        self, name: str, dtype: type, *shape: int | None, finite: bool = True
    ) -> NDArray[Any]:
        """An array of this dtype and shape, where None is any size."""
        array: NDArray[Any] = self.value(name, np.ndarray)
        fits = array.ndim == len(shape) and all(
            size in (None, found) for size, found in zip(shape, array.shape, strict=True)
        )
        if not fits or array.dtype != dtype:
            found = f"{array.dtype} {list(array.shape)}"
            self.require(False, name, f"is {found}, not {np.dtype(dtype)} {list(shape)}")
        if finite and array.dtype.kind == "f":
            self.require(np.isfinite(array).all(), name, "is not finite")
        return array

    def offsets(self, name: str, runs: int, total: int) -> NDArray[np.int64]:
        """Offsets that cut ``total`` items into ``runs`` runs."""
        offsets = self.array(name, np.int64, runs + 1)
        rising = (offsets[1:] >= offsets[:-1]).all()
        self.require(len(offsets) and offsets[0] == 0 and offsets[-1] == total and rising, name)
        return offsets
