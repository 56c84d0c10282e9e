"""A batch in the form that TorchRec's training pipelines and its DLRM take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pdp.schema import import_torchrec
from pdp.tensors.batch import Batch


@dataclass
class TorchRecBatch:
    """What ``Loader(output="torchrec")`` yields. It is one of TorchRec's ``Pipelineable`` classes.

    Attributes:
        dense_features: ``batch.dense``.
        sparse_features: ``batch.to_torchrec(ids=True)``, a ``KeyedJaggedTensor`` of TorchRec's.
        labels: ``batch.labels``.
        weights: ``batch.weights``.
        extras: ``batch.extras``.
    """

    dense_features: Tensor
    sparse_features: Any
    labels: Tensor | dict[str, Tensor] | None
    weights: Tensor | None
    extras: dict[str, Any]

    @classmethod
    def of(cls, batch: Batch) -> "TorchRecBatch":
        # Counting each key's values here saves TorchRec a synchronisation on the device.
        sparse = batch.to_torchrec(ids=True).sync()
        return cls(batch.dense, sparse, batch.labels, batch.weights, batch.extras)

    @classmethod
    def register(cls) -> None:
        """Tells TorchRec that its pipelines can take this class."""
        import_torchrec().streamable.Pipelineable.register(cls)

    def _map(self, change: Callable[[Any], Any]) -> "TorchRecBatch":
        def changed(item: Any) -> Any:
            if isinstance(item, dict):
                return {name: change(part) for name, part in item.items()}
            return None if item is None else change(item)

        return TorchRecBatch(*map(changed, vars(self).values()))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "TorchRecBatch":
        """A copy on a device."""
        return self._map(lambda part: part.to(torch.device(device), non_blocking=non_blocking))

    def pin_memory(self) -> "TorchRecBatch":
        """A copy in page-locked memory."""
        return self._map(lambda part: part.pin_memory())

    def record_stream(self, stream: torch.Stream) -> None:
        """Keeps the memory from being reused until ``stream`` has done the work queued on it."""
        self._map(lambda part: part.record_stream(stream))

    def __len__(self) -> int:
        return len(self.dense_features)
