"""Joins the two halves into one ONNX file."""

from functools import partial
from pathlib import Path

import onnx
from onnx import helper
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import pdp
from pdp.backends.onnx.graph import ML_OPSET, OPSET, Value
from pdp.backends.onnx.results import element_type, tensor_of
from pdp.backends.onnx.translation import Translation
from pdp.engine.assembly import batch_results
from pdp.engine.pipeline import Pipeline
from pdp.errors import PdpError
from pdp.integrations.onnx.converting import attach
from pdp.integrations.tracing import Target, trace_call
from pdp.preprocessor import Preprocessor
from pdp.program.nodes import Call
from pdp.serving.layout import Slot, batch_slots
from pdp.tensors.operators import portable_only

_IR_VERSION = 10


def _declared(slot: Slot) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(slot.name, element_type(slot.dtype), slot.shape)


def _converted_call(target: Target, g: Translation, call: Call) -> list[Value]:
    """Adds a step that runs Python, such as a user's ``transform``, as torch converts it."""
    program, arguments = trace_call(call), [tensor_of(g, own) for own in call.argument_results]
    try:
        found = [Value(g, output.name) for output in attach(g, program, arguments)]
    except PdpError as error:
        raise g.refusal(str(error)) from error
    if size := target.pipelines[0].lowered(call.feature).output.cardinality:
        # torch leaves assertions out of an ONNX graph.
        return [g.checked(ids, (ids < 0) | (ids >= size), "an id is out of range") for ids in found]
    return found


def _batch_from_raw(g: Translation, pipeline: Pipeline) -> dict[str, Value]:
    features = pipeline.quickened(pipeline.lowered_features)
    # The order of the packed layout decides which of a column's two inputs has the plain name.
    packed = [column.feature for block in pipeline.packer.blocks for column in block.columns]
    for g.feature in dict.fromkeys([*filter(pipeline.features.get, packed), *pipeline.features]):
        for node in features[g.feature].nodes:
            g.operand(node)
    results = batch_results(features.values())
    return {name: tensor_of(g, result) for name, result in results.items() if result.nodes}


def _output_names(program: ExportedProgram) -> list[str]:
    """``output``, followed by the keys or positions that lead to each tensor."""
    spec = program.call_spec.out_spec
    paths = pytree.tree_leaves_with_path(spec.unflatten([0] * spec.num_leaves))
    results = program.graph.output_node().args[0]
    return [
        ".".join(["output", *(str(key).strip("[]'._") for key in path)])
        for (path, _), result in zip(paths, results, strict=True)
        if result is not None
    ]


def write_onnx(target: Target, file: Path, *, raw: bool) -> None:
    """Writes a model whose inputs are raw columns, or else the tensors of a batch."""
    g = Translation(partial(_converted_call, target))
    opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET} if raw else {"": OPSET}
    slots = batch_slots(target.example_batch())
    if raw:
        batch = _batch_from_raw(g, target.pipelines[0])
    else:
        batch = {slot.name: Value(g, slot.name) for slot in slots}
        g.inputs += map(_declared, slots)
    if isinstance(target.model, Preprocessor):
        outputs = list(map(_declared, slots))
        for output in outputs:
            value, output.name = batch[output.name], g.new_name(output.name)
            g.rename(value, output.name)
    else:
        with portable_only():
            program, _ = target.from_batch()
        results, outputs = attach(g, program, [batch[slot.name] for slot in slots]), []
        for name, result in zip(_output_names(program), results, strict=True):
            outputs.append(helper.make_value_info(g.new_name(name), result.type))
            g.rename(Value(g, result.name), outputs[-1].name)
    model = helper.make_model(
        helper.make_graph(g.nodes, type(target.model).__name__, g.inputs, outputs, g.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        ir_version=_IR_VERSION,
        producer_name="pdp",
        producer_version=pdp.__version__,
    )
    if sum(len(constant.raw_data) for constant in g.constants) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise PdpError("One ONNX file holds at most 2 GB of weights. Export it as a .pt2 file.")
    file.write_bytes(model.SerializeToString())
