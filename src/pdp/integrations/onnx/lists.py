"""Lists in standard operators, as csrc/ops/lists.cpp."""

from typing import Any

import numpy as np

from pdp.features.list import SequenceStage
from pdp.features.vector import VectorStage
from pdp.integrations.onnx.graph import DOUBLE, FLOAT, INT64, Graph, Lists
from pdp.schema import MISSING_ID, Output


def one_hot(g: Graph, ids: str, cardinality: int) -> str:
    return g.cast(g("Equal", g.column(ids), g("Range", MISSING_ID, cardinality, 1)), FLOAT)


def as_output(g: Graph, ids: str, output: Output) -> str:
    """Ids as they are, or one-hot if the output is dense."""
    return ids if output.kind == "id" else one_hot(g, ids, MISSING_ID + output.width)


def _row_of_each_value(g: Graph, lists: Lists) -> str:
    ends = g("CumSum", lists.lengths, 0)
    zeros = g("Expand", 0, g("Add", g("Shape", lists.values), 1))
    marks = g("ScatterElements", zeros, ends, g.filled(ends, 1), reduction="add")
    return g("Slice", g("CumSum", marks, 0), [0], [-1])


def trimmed(g: Graph, lists: Lists, limit: int) -> Lists:
    """The first ``limit`` items of each list, the last ``-limit``, or all for 0."""
    if limit == 0:
        return lists
    rows, places = _row_of_each_value(g, lists), g("Range", 0, g("Size", lists.values), 1)
    if limit > 0:
        starts = g("CumSum", lists.lengths, 0, exclusive=1)
        kept = g("Less", g("Sub", places, g("Gather", starts, rows)), limit)
    else:
        ends = g("CumSum", lists.lengths, 0)
        kept = g("GreaterOrEqual", g("Sub", places, g("Gather", ends, rows)), limit)
    weights = lists.weights and g("Compress", lists.weights, kept, axis=0)
    return Lists(
        g("Compress", lists.values, kept, axis=0), g("Min", lists.lengths, abs(limit)), weights
    )


def _matrix_shape(g: Graph, lists: Lists, width: int) -> str:
    return g("Concat", g("Shape", lists.lengths), [width], axis=0)


def multi_hot(g: Graph, lists: Lists, cardinality: int) -> str:
    width = cardinality - MISSING_ID
    firsts = g("Mul", _row_of_each_value(g, lists), width)
    cells = g("Add", firsts, g("Sub", lists.values, MISSING_ID))
    zeros = g("Expand", np.float32(0), g("Mul", g("Shape", lists.lengths), width))
    amounts = lists.weights or g.filled(cells, np.float32(1))
    flat = g("ScatterElements", zeros, cells, amounts, reduction="add" if lists.weights else "max")
    bounded = g.cast(g.clip(g.cast(flat, DOUBLE)), FLOAT)
    return g("Reshape", bounded, _matrix_shape(g, lists, width), allowzero=1)


def lower_sequences(g: Graph, stage: SequenceStage) -> dict[str, Any]:
    results = {}
    for name, feature in stage.features.items():
        lists = trimmed(g, g.lists(feature.source(name), DOUBLE), feature.limit())
        results[name] = lists._replace(values=g.narrowed(lists.values))
    return results


def lower_vectors(g: Graph, stage: VectorStage) -> dict[str, Any]:
    results = {}
    for (name, feature), size in zip(stage.features.items(), stage.sizes, strict=True):
        values, lengths, _ = g.lists(feature.source(name), DOUBLE)
        present = g("Greater", lengths, 0)
        bad = g("And", present, g.differs(lengths, size))
        values = g.checked(g.narrowed(values), bad, name, f"a vector does not have {size} values")
        # Row 0 is the zeros that stand in for a missing vector.
        padded = g("Concat", np.zeros(size, np.float32), values, axis=0)
        rows = g("Where", present, g("CumSum", g.cast(present, INT64), 0), 0)
        results[name] = g("Gather", g("Reshape", padded, [-1, size]), rows)
    return results
