"""The ``_extra_state`` entry of a ``state_dict``, which carries a module's fit or its schemas.

PyTorch's utilities know three sorts of entry: parameters, buffers and extra state. A fit cannot be
buffers, since those are cast, averaged, broadcast and overwritten in place.
"""

import inspect
import traceback
from collections.abc import Mapping
from typing import Any, SupportsIndex

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from pdp.ops.threads import safe_after_fork

KEY = "_extra_state"


class ExtraState(Tensor):
    """A uint8 tensor that a distributed checkpoint replaces as a whole, whatever its size.

    A distributed checkpoint loads an ordinary tensor in place, so the sizes must match. The size of
    a fit depends on the data. Everywhere else this is an ordinary tensor, and it pickles as one.
    """

    def __create_write_items__(self, name: str, _: object) -> list[Any]:
        from torch.distributed.checkpoint.default_planner import create_default_local_save_plan

        # The checkpoint saves anything but a tensor as an object, which loading replaces.
        like = self.as_subclass(Tensor) if _is_saving_safetensors() else object()
        return create_default_local_save_plan({name: like}, is_coordinator=True).items

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


def _is_saving_safetensors() -> bool:
    """Whether the checkpoint being saved is in safetensors, whose files an object would corrupt.

    PyTorch neither refuses an object there nor tells it the format, so this finds the writer.
    """
    writers = (
        frame.f_locals.get("storage_writer")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    formats = (getattr(writer, "serialization_format", None) for writer in writers)
    return any(getattr(found, "name", None) == "SAFETENSORS" for found in formats)


@safe_after_fork()
def from_tensors(tensors: Mapping[str, Tensor]) -> Tensor:
    """Copies named tensors into one entry. The entry is empty if there are none."""
    if not tensors:
        return torch.empty(0, dtype=torch.uint8, device="cpu").as_subclass(ExtraState)
    # safetensors refuses tensors that share memory or have gaps, so it is given copies.
    data = safetensors.torch.save(
        {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
    )
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).as_subclass(ExtraState)


def to_tensors(state: Tensor) -> dict[str, Tensor]:
    """The inverse of `from_tensors`. Raises ``ValueError`` if the entry is damaged."""
    if state.dtype != torch.uint8 or state.dim() != 1:
        raise ValueError(f"{KEY} is {state.dtype} of shape {list(state.shape)}, not bytes")
    try:
        with torch.device("cpu"):
            return safetensors.torch.load(state.cpu().numpy().tobytes()) if len(state) else {}
    except SafetensorError as error:
        raise ValueError(error) from error


def is_empty(state: object) -> bool:
    """Whether an entry is absent, or comes from a module that was not fitted."""
    return state is None or (isinstance(state, Tensor) and not state.numel())
