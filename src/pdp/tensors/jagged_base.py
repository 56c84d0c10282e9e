"""The base class of the two jagged tensors, whose lengths divide flat values into rows."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pdp.errors import DataError, OptionError
from pdp.tensors import operators as ops
from pdp.tensors.checks import can_read, check_rows, whole_number
from pdp.tensors.container import Container, Device, describe

_ROWS_SHOWN, _VALUES_SHOWN = 6, 8
_KEEP_MODE = nullcontext()


class JaggedBase(Container):
    """Flat values, optional weights beside them, and the length of each row."""

    __slots__ = ("_lengths", "_offsets", "_values", "_weights")

    _values: Tensor
    _weights: Tensor | None
    _lengths: Tensor
    _offsets: Tensor | None
    # The context that ``_parts`` returns for an instance without rows or keys.
    _EMPTY_CONTEXT: ClassVar[Any] = None

    @classmethod
    def empty(
        cls,
        is_weighted: bool = False,
        device: Device | None = None,
        values_dtype: torch.dtype | None = None,
        weights_dtype: torch.dtype | None = None,
        lengths_dtype: torch.dtype = torch.int32,
    ) -> Self:
        """A tensor without rows or keys. By default values are int64 and weights float32."""
        dtypes = {"_values": values_dtype or torch.int64, "_lengths": lengths_dtype}
        if is_weighted:
            dtypes["_weights"] = weights_dtype or torch.float32
        parts = {name: torch.empty(0, dtype=dtype, device=device) for name, dtype in dtypes.items()}
        new = object.__new__(cls)
        new._assemble(parts, cls._EMPTY_CONTEXT)
        return new

    def values(self) -> Tensor:
        """The values of all rows, end to end: ``[N, ...]``."""
        return self._values

    def weights(self) -> Tensor:
        """One weight for each value. Raises an error if there are none."""
        if self._weights is None:
            raise DataError(f"This {type(self).__name__} has no weights. Use weights_or_none().")
        return self._weights

    def weights_or_none(self) -> Tensor | None:
        """One weight for each value, or None."""
        return self._weights

    def lengths(self) -> Tensor:
        """The number of values in each row."""
        return self._lengths

    def lengths_or_none(self) -> Tensor | None:
        """The same as ``lengths()``, because the lengths are always stored."""
        return self._lengths

    def offsets(self) -> Tensor:
        """Where each row starts, and then where the last one ends. int64 unless they were given."""
        # A traced graph may depend only on the pytree's leaves, and must not cache anything.
        if torch.compiler.is_compiling():
            return ops.offsets_of(self._lengths)
        if self._offsets is None:
            # The offsets are cached, and a later training step could not use an inference tensor.
            with torch.inference_mode(False) if torch.is_inference_mode_enabled() else _KEEP_MODE:
                self._offsets = ops.offsets_of(self._lengths)
        return self._offsets

    def offsets_or_none(self) -> Tensor | None:
        """The offsets if they were given or have been computed, or else None."""
        return self._offsets

    def device(self) -> torch.device:
        """Where the tensors are."""
        return self._values.device

    def record_stream(self, stream: torch.Stream) -> None:
        """Keeps the memory from being reused until ``stream`` has done the work queued on it."""
        super().record_stream(stream)
        if self._offsets is not None:
            self._offsets.record_stream(stream)

    def equal(self, other: object) -> bool:
        """Whether ``other`` is of the same class and holds the same keys, rows and weights."""
        if not isinstance(other, type(self)):
            return False
        (mine, my_context), (theirs, their_context) = self._parts(), other._parts()
        alike = my_context == their_context and mine.keys() == theirs.keys()
        return alike and all(torch.equal(mine[name], theirs[name]) for name in mine)

    def _parts(self) -> tuple[dict[str, Any], Any]:
        tensors = {"_values": self._values, "_lengths": self._lengths}
        if self._weights is not None:
            tensors["_weights"] = self._weights
        return tensors, None

    def _assemble(self, parts: dict[str, Any], context: Any) -> None:
        self._values, self._lengths = parts["_values"], parts["_lengths"]
        self._weights, self._offsets = parts.get("_weights"), None

    def _exported(self, convert: Callable[[str, Tensor], Any], prefix: str) -> dict[str, Any]:
        offsets = convert(f"{prefix}offsets", self.offsets())
        return {**super()._exported(convert, prefix), "offsets": offsets}

    def _take(self, index: Tensor, keys: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """The values, lengths and weights of some rows under each of ``keys`` keys."""
        offsets, weights = self.offsets().long(), self._weights
        wide = self._lengths.dtype == torch.int64
        try:
            values, lengths = ops.take(self._values, offsets, index, keys, wide=wide)
        except (IndexError, ValueError):
            check_rows(index, self._lengths.shape[0] // keys)
            raise
        if weights is not None:
            weights = ops.take(weights, offsets, index, keys, values.shape[0])[0]
        return values, lengths, weights

    def _pad(self, tensor: Tensor, length: int | None, fill: float) -> Tensor:
        if length is None:
            # The extra zero is the answer when there are no rows.
            longest: Any = torch.cat([self._lengths, self._lengths.new_zeros(1)]).max().item()
            torch._check(longest >= 0)
        else:
            longest = whole_number("desired_length", length, least=0)
        return ops.pad(tensor, self.offsets().long(), longest, _padding(fill, tensor))

    def _shown(self, tensor: Tensor) -> str:
        """Formats the first values of the first rows, for ``repr``."""
        if not isinstance(tensor, Tensor) or not can_read(tensor) or tensor.dim() > 1:
            return describe(tensor)
        rows, start = [], 0
        for length in self._lengths[:_ROWS_SHOWN].tolist():
            cells = tensor[start : start + min(length, _VALUES_SHOWN)].tolist()
            texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
            rows.append(f"[{', '.join(texts + ['...'] * (length > _VALUES_SHOWN))}]")
            start += length
        return f"[{', '.join(rows + ['...'] * (self._lengths.shape[0] > _ROWS_SHOWN))}]"


def _padding(fill: float, like: Tensor) -> Tensor:
    if not (like.is_floating_point() or like.is_complex()):
        least, most = 0, 1
        if like.dtype != torch.bool:
            least, most = torch.iinfo(like.dtype).min, torch.iinfo(like.dtype).max
        if not least <= fill <= most or fill != int(fill):
            raise OptionError(
                f"padding_value {fill!r} is not a value of {like.dtype}. "
                f"Use a whole number from {least} to {most}."
            )
        fill = int(fill)
    return like.new_full((), fill)
