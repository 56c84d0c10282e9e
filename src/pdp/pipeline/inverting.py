"""From outputs back to values."""

from collections.abc import Mapping
from typing import Any

import torch

from pdp.errors import DataError, OptionError
from pdp.features.base import Stage
from pdp.pipeline.pipeline import Pipeline
from pdp.schema import Output
from pdp.tensors.batch import Batch
from pdp.tensors.jagged import JaggedTensor


def _shaped(output: Output, value: Any) -> Any:
    """The value as its stage gives it, on the CPU."""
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


def _inverse(stage: Stage[Any], output: Output, value: Any) -> list[Any] | None:
    try:
        return stage.invert(output.name, _shaped(output, value))
    except DataError as error:
        raise DataError(f"Cannot invert {output.name!r}: {error}") from None


def invert(pipeline: Pipeline, given: Batch | Mapping[str, Any]) -> dict[str, list[Any]]:
    """See ``Preprocessor.inverse_transform``."""
    if not isinstance(given, Batch | Mapping):
        raise DataError(f"Expected a Batch or a dict of outputs by name, got {given!r:.60}.")
    schema, values = pipeline.schema, {}
    labels = {output.name: output for output in schema.labels}
    if isinstance(given, Mapping):
        for name, value in given.items():
            stage = pipeline.stage_of(name)
            values[name] = _inverse(stage, schema[name] if name in schema else labels[name], value)
            if values[name] is None:
                raise OptionError(f"Feature {name!r} has no inverse. Leave it out.")
    else:
        for stage in pipeline.stages:
            values |= {name: _inverse(stage, schema[name], given[name]) for name in stage.features}
        values = {name: values[name] for name in pipeline.features}
        for stage in pipeline.label_stages if given.labels is not None else ():
            for name in stage.features:
                value = given.labels[name] if isinstance(given.labels, dict) else given.labels
                values[name] = _inverse(stage, labels[name], value)
    return {name: found for name, found in values.items() if found is not None}
