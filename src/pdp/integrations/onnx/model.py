"""Joins the two halves into one ONNX file."""

from pathlib import Path

import onnx
import torch
from onnx import helper
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import pdp
from pdp.errors import PdpError
from pdp.integrations.onnx.converting import attach
from pdp.integrations.onnx.graph import ML_OPSET, OPSET, Graph
from pdp.integrations.onnx.stages import lower_pipeline
from pdp.integrations.tracing import Target
from pdp.preprocessor import Preprocessor
from pdp.serving.layout import Slot, batch_slots
from pdp.tensors.operators import portable_only

_IR_VERSION = 10


def _declared(slot: Slot) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=slot.dtype).numpy().dtype)
    return helper.make_tensor_value_info(slot.name, kind, slot.shape)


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
    g = Graph()
    opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET} if raw else {"": OPSET}
    slots = batch_slots(target.example_batch())
    if raw:
        batch = lower_pipeline(g, target.pipelines[0])
    else:
        batch = {slot.name: slot.name for slot in slots}
        g.inputs += map(_declared, slots)
    if isinstance(target.model, Preprocessor):
        outputs = list(map(_declared, slots))
        for output in outputs:
            value, output.name = batch[output.name], g.new_name(output.name)
            g.name(value, output.name)
    else:
        with portable_only():
            program, _ = target.from_batch()
        results, outputs = attach(g, program, [batch[slot.name] for slot in slots]), []
        for name, result in zip(_output_names(program), results, strict=True):
            outputs.append(helper.make_value_info(g.new_name(name), result.type))
            g.name(result.name, outputs[-1].name)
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
