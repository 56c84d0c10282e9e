"""The fitted half as an ONNX graph: each stage's lowering, and the batch that they add up to."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pdp.engine.pipeline import Pipeline
from pdp.features.base import Stage
from pdp.features.binned import BinnedStage
from pdp.features.cross import CrossStage
from pdp.features.custom_stage import CustomStage
from pdp.features.list import SequenceStage
from pdp.features.lookup import LookupStage
from pdp.features.numerical import NumberStage
from pdp.features.passthrough import PassthroughStage
from pdp.features.target_encoded import TargetStage
from pdp.features.vector import VectorStage
from pdp.integrations.onnx import crosses, custom, lists, lookups, numbers
from pdp.integrations.onnx.graph import INT32, Graph, refusal

# Each gives every feature's output as ``batch[name]`` has it. They are found by the exact class,
# since a subclass may transform in another way.
LOWERINGS: dict[type[Stage[Any]], Callable[[Graph, Any], dict[str, Any]]] = {
    NumberStage: numbers.lower_numbers,
    BinnedStage: numbers.lower_bins,
    PassthroughStage: numbers.lower_passthrough,
    LookupStage: lookups.lower_lookups,
    SequenceStage: lists.lower_sequences,
    VectorStage: lists.lower_vectors,
    CrossStage: crosses.lower_crosses,
    TargetStage: crosses.lower_targets,
    CustomStage: custom.lower_custom,
}

_OBSTACLES = {
    "text": "standard operators cannot split and normalise text as its tokenizer does.",
    "date": "standard operators cannot parse dates. Pass its parts as numbers.",
    "time_series": "standard operators cannot parse its times and group its rows.",
}


def _lowered(g: Graph, stage: Stage[Any]) -> dict[str, Any]:
    if type(stage) not in LOWERINGS:
        name, feature = next(iter(stage.features.items()))
        unknown = f"there is no ONNX form of a {type(feature).__name__}."
        raise refusal(name, _OBSTACLES.get(feature.kind, unknown))
    return LOWERINGS[type(stage)](g, stage)


def lower_pipeline(g: Graph, pipeline: Pipeline) -> dict[str, str]:
    """The values of a batch, under the names that ``batch_tensors`` gives them."""
    found = {name: v for stage in pipeline.stages for name, v in _lowered(g, stage).items()}
    schema, batch = pipeline.schema, {}
    if dense := [found[output.name] for output in schema.of_kind("dense")]:
        batch["batch.dense"] = g("Concat", *dense, axis=1)
    if ids := [g.column(found[name]) for name in schema.id_columns]:
        batch["batch.ids"] = g("Concat", *ids, axis=1)
    if jagged := [found[name] for name in schema.jagged_keys]:
        values, lengths, weights = zip(*jagged, strict=True)
        batch["batch.jagged.values"] = g("Concat", *values, axis=0)
        batch["batch.jagged.lengths"] = g.cast(g("Concat", *lengths, axis=0), INT32)
        if any(weights):
            filled = [own.weights or g.filled(own.values, np.float32(1)) for own in jagged]
            batch["batch.jagged.weights"] = g("Concat", *filled, axis=0)
    for output in schema.of_kind("tensor"):
        batch[f"batch.extras.{output.name}"] = found[output.name]
    for output in schema.of_kind("sequence"):
        batch[f"batch.extras.{output.name}.values"] = found[output.name].values
        batch[f"batch.extras.{output.name}.lengths"] = g.cast(found[output.name].lengths, INT32)
    return batch
