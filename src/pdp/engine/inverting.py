"""From outputs back to values."""

from collections.abc import Mapping
from typing import Any

import torch

from pdp.engine.pipeline import Pipeline
from pdp.errors import DataError, OptionError
from pdp.features.scope import Lowered
from pdp.ops.threads import safe_after_fork
from pdp.schema import Output
from pdp.tensors.batch import Batch
from pdp.tensors.jagged import JaggedTensor


def _shaped(output: Output, value: Any) -> Any:
    """The value as its feature gives it, on the CPU."""
    if output.kind in ("jagged", "sequence"):
        if not isinstance(value, JaggedTensor):
            raise DataError(f"expected a JaggedTensor, got {type(value).__name__}.")
        return value.to("cpu")
    tensor = torch.as_tensor(value).detach().cpu()
    if tensor.dim() == 1 and output.kind == "dense":
        tensor = tensor[:, None]
    flat = output.kind != "dense" and output.width == 1 and tensor.dim() == 1
    if not flat and (tensor.dim() < 2 or tensor.shape[1:].numel() != output.width):
        raise DataError(f"expected {output.width} value(s) per row, got {list(tensor.shape)}.")
    if output.kind == "id":
        tensor = tensor.reshape(-1)
    return tensor


def _inverse(feature: Lowered, value: Any) -> list[Any] | None:
    output = feature.output
    try:
        return feature.invert(_shaped(output, value)) if feature.invert else None
    except DataError as error:
        raise DataError(f"Cannot invert {output.name!r}: {error}") from None


@safe_after_fork()
def invert(pipeline: Pipeline, given: Batch | Mapping[str, Any]) -> dict[str, list[Any]]:
    """See ``Preprocessor.inverse_transform``."""
    if not isinstance(given, Batch | Mapping):
        raise DataError(f"Expected a Batch or a dict of outputs by name, got {given!r:.60}.")
    values = {}
    if isinstance(given, Mapping):
        for name, value in given.items():
            values[name] = _inverse(pipeline.lowered(name), value)
            if values[name] is None:
                raise OptionError(f"Feature {name!r} has no inverse. Leave it out.")
    else:
        values = {
            name: _inverse(own, given[name]) for name, own in pipeline.lowered_features.items()
        }
        for name, label in pipeline.lowered_labels.items() if given.labels is not None else ():
            value = given.labels[name] if isinstance(given.labels, dict) else given.labels
            values[name] = _inverse(label, value)
    return {name: found for name, found in values.items() if found is not None}
