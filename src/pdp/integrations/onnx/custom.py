"""A user's own kinds. Those that read only numbers are torch operations, which torch converts."""

from typing import Any

from pdp.errors import PdpError
from pdp.features.custom_stage import CustomStage, _Kind
from pdp.integrations.onnx.converting import attach
from pdp.integrations.onnx.graph import DOUBLE, INT32, Graph, refusal
from pdp.integrations.tracing import trace_packed
from pdp.program.layout import Form


def _lower(g: Graph, kind: _Kind) -> str:
    packed = []
    for block in kind.inputs:
        (column,) = block.columns
        if block.form == Form.NUMBER:
            packed.append(g("Unsqueeze", g.cells(column, DOUBLE), [0]))
        elif block.form == Form.NUMBER_LIST:
            values, lengths, _ = g.lists(column, DOUBLE)
            packed += [g("Unsqueeze", g.cast(lengths, INT32), [0]), values]
        else:
            raise refusal(kind.name, "it reads the bytes of strings, which ONNX cannot.")
    program = trace_packed(lambda *tensors: kind(tensors), kind.inputs)
    try:
        result = attach(g, program, packed)[0].name
    except PdpError as error:
        raise refusal(kind.name, str(error)) from error
    if kind.cardinality is None:
        return result
    outside = g("Or", g("Less", result, 0), g("GreaterOrEqual", result, kind.cardinality))
    return g("Squeeze", g.checked(result, outside, kind.name, "an id is out of range"), [1])


def lower_custom(g: Graph, stage: CustomStage) -> dict[str, Any]:
    return {name: _lower(g, kind) for name, kind in stage._kinds.items()}
