"""Joins the two halves into one ONNX file."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import compose, helper
from onnxscript import opset20 as op
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import pdp
from pdp.errors import PdpError
from pdp.integrations.onnx.graph import INT64, ML_OPSET, OPSET, Graph
from pdp.integrations.onnx.stages import lower_pipeline
from pdp.integrations.tracing import Target
from pdp.ops.jagged import portable_only
from pdp.preprocessor import Preprocessor
from pdp.serving.layout import Slot, batch_slots

_IR_VERSION = 10
_LEARNED = "model/"


def _declared(slot: Slot) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=slot.dtype).numpy().dtype)
    return helper.make_tensor_value_info(slot.name, kind, slot.shape)


def _output_names(program: ExportedProgram) -> list[str]:
    """``output``, followed by the keys or positions that lead to each tensor."""
    spec = program.call_spec.out_spec
    paths = pytree.tree_leaves_with_path(spec.unflatten([0] * spec.num_leaves))
    results = program.graph.output_node().args[0]
    return [
        ".".join(["output", *(str(next(iter(vars(key).values()))).lstrip("_") for key in path)])
        for (path, _), result in zip(paths, results, strict=True)
        if result is not None
    ]


def _repeat_interleave(repeats: Any, output_size: Any = None) -> Any:
    """Each index as often as it says. Jagged tensors need it, and torch's own takes no size."""
    axis, ones = op.Constant(value_int=0), op.Expand(op.Constant(value_int=1), op.Shape(repeats))
    counts = op.Cast(repeats, to=INT64)
    size = op.Add(op.ReduceSum(counts), op.Constant(value_int=1))
    marks = op.ScatterElements(
        op.Expand(axis, size), op.CumSum(counts, axis), ones, reduction="add"
    )
    start, stop = op.Constant(value_ints=[0]), op.Constant(value_ints=[-1])
    return op.CastLike(op.Slice(op.CumSum(marks, axis), start, stop), repeats)


def _converted(program: ExportedProgram) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*isinstance.treespec, LeafSpec")
            converted = torch.onnx.export(
                program,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
                custom_translation_table={
                    torch.ops.aten.repeat_interleave.Tensor: _repeat_interleave
                },
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise PdpError(
            f"torch cannot convert the learned half to ONNX ({str(cause).strip():.300}). Replace "
            "that operation, or export the model as a .pt2 file."
        ) from error
    assert converted is not None
    model = converted.model_proto
    # They hold stack traces, with the paths of this machine.
    for node in model.graph.node:
        del node.metadata_props[:]
    return compose.add_prefix(model, _LEARNED, rename_functions=False, inplace=True)


def _attach(
    g: Graph, learned: onnx.ModelProto, arguments: Sequence[str], names: Sequence[str]
) -> list[onnx.ValueInfoProto]:
    """Adds the learned half to the graph, and returns its outputs."""
    for argument, parameter in zip(arguments, learned.graph.input, strict=True):
        g.name(argument, parameter.name)
    g.nodes += learned.graph.node
    g.constants += learned.graph.initializer
    outputs = []
    for name, output in zip(names, learned.graph.output, strict=True):
        g.name(output.name, name := g.new_name(name))
        outputs.append(helper.make_value_info(name, output.type))
    return outputs


def write_onnx(target: Target, file: Path, *, raw: bool) -> None:
    """Writes a model whose inputs are raw columns, or else the tensors of a batch."""
    g, functions = Graph(), []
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
        learned = _converted(program)
        outputs = _attach(g, learned, [batch[s.name] for s in slots], _output_names(program))
        opsets = {opset.domain: opset.version for opset in learned.opset_import} | opsets
        functions += learned.functions
    model = helper.make_model(
        helper.make_graph(g.nodes, type(target.model).__name__, g.inputs, outputs, g.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        functions=functions,
        ir_version=_IR_VERSION,
        producer_name="pdp",
        producer_version=pdp.__version__,
    )
    if sum(len(constant.raw_data) for constant in g.constants) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise PdpError("One ONNX file holds at most 2 GB of weights. Export it as a .pt2 file.")
    file.write_bytes(model.SerializeToString())
