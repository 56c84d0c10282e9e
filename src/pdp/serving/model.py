"""An exported file as a function of raw rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pdp.errors import DataError
from pdp.ops.faults import cell_fault
from pdp.packing.packer import Packer, cell_error
from pdp.pipeline import reading
from pdp.serving.blame import blamed_column
from pdp.serving.layout import Manifest, batch_tensors
from pdp.sources.dataset import Chunk
from pdp.tensors.batch import Batch


class ExportedModel:
    """What ``pdp.load`` returns for a file from ``pdp.export``. Many threads may call it at once.

    Call it with whatever a ``Preprocessor`` takes, or with the tuple that ``pack`` returns. It
    returns what the exported module did, without labels and without gradients. If it was exported
    with ``inputs="batch"``, call it with a ``Batch``.

    Attributes:
        format: ``"torch_export"``, ``"aotinductor"`` or ``"torchscript"``.
        columns: The columns that rows must have.
    """

    def __init__(self, manifest: Manifest, run: Callable[..., Any]) -> None:
        self._manifest, self._run = manifest, run
        self._packer = Packer([block for stage in manifest.stages for block in stage])
        self.format = manifest.format
        self.columns = tuple(map(str, self._packer.required))

    def __call__(self, data: Any) -> Any:
        tensors, chunk = self._packed(data)
        with torch.no_grad():
            try:
                return self._run(*tensors)
            except RuntimeError as error:
                fault = cell_fault(error)
                if fault is None:
                    raise
                column = blamed_column(self._run, self._manifest.stages, tensors, fault)
                if column is None:
                    raise DataError(f"Row {fault.row}: {fault.problem}") from None
                raise cell_error(fault._replace(column=0).error(), [column], chunk) from None

    def pack(self, data: Any) -> tuple[Tensor, ...]:
        """The program's arguments for these rows, as ``Preprocessor.pack`` gives them."""
        return tuple(self._packed(data)[0])

    def _packed(self, data: Any) -> tuple[Sequence[Tensor], Chunk | None]:
        packer = self._packer
        if type(data) is dict and packer.is_row(data) and (tensors := packer.pack_row(data)):
            return tensors, None
        if self._manifest.schema is not None:
            return self._checked(self._of_batch(data)), None
        if isinstance(data, tuple) and data and isinstance(data[0], Tensor):
            return self._checked(data), None
        dataset = reading.open_rows(data, packer)
        chunk = reading.whole_chunk(dataset, packer.columns(dataset))
        return packer.pack(chunk), chunk

    def _of_batch(self, batch: Any) -> list[Tensor]:
        if not isinstance(batch, Batch):
            raise DataError(
                f"This file holds no preprocessing, so it takes a Batch; got "
                f"{type(batch).__name__}. Pass the rows through their preprocessor first."
            )
        if tuple(batch.schema) != tuple(self._manifest.schema or ()):
            raise DataError(
                "This batch is not from the fit that the file was exported with. Use that "
                "preprocessor, or export again."
            )
        tensors = batch_tensors(batch)
        return [tensors[slot.name].contiguous() for slot in self._manifest.slots]

    def _checked(self, tensors: Sequence[Any]) -> list[Tensor]:
        """Compiled code takes types and sizes on trust."""
        slots = self._manifest.slots
        remedy = "Pass raw data, or what pack() returns."
        if len(tensors) != len(slots):
            raise DataError(f"Expected {len(slots)} tensors, got {len(tensors)}. {remedy}")
        sizes: dict[str, int] = {}
        for slot, tensor in zip(slots, tensors, strict=True):
            shape = tuple(getattr(tensor, "shape", ()))
            expected = [
                sizes.setdefault(size, found) if isinstance(size, str) else size
                for size, found in zip(slot.shape, shape, strict=False)
            ]
            dtype = getattr(tensor, "dtype", type(tensor))
            if dtype != slot.dtype or len(shape) != len(slot.shape) or list(shape) != expected:
                raise DataError(
                    f"Tensor {slot.name!r} must be {slot.dtype} of shape {list(slot.shape)}, with "
                    f"the sizes {sizes}; got {dtype} of shape {list(shape)}. {remedy}"
                )
        return [tensor.contiguous() for tensor in tensors]

    def __repr__(self) -> str:
        return f"ExportedModel(format={self.format!r}, columns={self.columns!r})"
