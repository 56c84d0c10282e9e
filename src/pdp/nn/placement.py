"""Keeps the tensors that are not weights right when a module is moved, cast, loaded or sharded."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from pdp.nn.layer import CheckedModule, is_tracing
from pdp.tensors.container import describe


class Constant(nn.Module):
    """A tensor that follows from a layer's options or its schema, such as knots or indexes.

    It is not a buffer, because PyTorch's utilities cast, average and clear buffers. The values stay
    on the CPU, also when the layer is on the meta device, and other devices get a copy.
    """

    def __init__(self, values: Any, dtype: torch.dtype = torch.int64) -> None:
        super().__init__()
        self.values = torch.as_tensor(values, dtype=dtype, device="cpu")
        self._copy: Tensor | None = None

    @property
    def _latest(self) -> Tensor:
        return self.values if self._copy is None else self._copy

    def on(self, device: torch.device) -> Tensor:
        """The values on a device. FSDP and ``assign=True`` move weights without telling a layer."""
        if (copy := self._latest).device == device:
            return copy
        if torch.compiler.is_compiling() or is_tracing() or device.type == "meta":
            return self.values.to(device)
        # A later training step could not use a copy that was made in inference mode.
        with torch.inference_mode(False):
            self._copy = None if device.type == "cpu" else self.values.to(device)
        return self._latest

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Moving now spares a compiled graph a copy in every call.
        self.on(fn(torch.empty(0, device=self._latest.device)).device)
        return self

    def extra_repr(self) -> str:
        return describe(self.values)


class PlacedModule(CheckedModule):
    """A module that knows its device and dtype, even when it has no weights yet or none at all."""

    # Only the device and the dtype of this buffer are read, never its value.
    _placement: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_placement", torch.zeros(()), persistent=False)

    def _forward_dtype(self) -> torch.dtype:
        """The dtype to compute in. FSDP's mixed precision changes it for the weights alone."""
        return next(self.parameters(), self._placement).dtype

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, metadata: Mapping[str, Any], *rest: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)
        if not metadata.get("assign_to_params_buffers"):
            return
        # With assign=True, the module goes wherever the loaded weights are.
        for name, _ in itertools.chain(self.named_parameters(), self.named_buffers()):
            if isinstance(weight := state_dict.get(prefix + name), Tensor):
                self._placement = torch.zeros((), device=weight.device, dtype=weight.dtype)
                return
        if self._placement.is_meta:
            self._placement = torch.zeros_like(self._placement, device="cpu")


def build_like(placement: Tensor, build: Callable[[], nn.Module]) -> Any:
    """Builds a module with the device and dtype of a tensor, whatever the default device is."""
    # Weights are drawn on the CPU, so that a seed gives the same ones on every device.
    with torch.device("meta" if placement.is_meta else "cpu"):
        return build().to(placement.device, placement.dtype)


def is_sharded(module: nn.Module) -> bool:
    """Whether FSDP manages this module's weights, as a unit of its own or as part of one."""
    return getattr(module, "_is_fsdp_managed_module", False)
