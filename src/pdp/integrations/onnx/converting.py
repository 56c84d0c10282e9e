"""Adds a graph that torch traced to an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import compose
from onnxscript import opset20
from torch.export import ExportedProgram

from pdp.backends.onnx.graph import INT64, OPSET, Graph, Value
from pdp.errors import PdpError


def _repeat_interleave(repeats: Any, output_size: Any = None) -> Any:
    """Each index as often as it says. Jagged tensors need it, and torch's own takes no size."""
    op: Any = opset20
    axis, ones = op.Constant(value_int=0), op.Expand(op.Constant(value_int=1), op.Shape(repeats))
    counts = op.Cast(repeats, to=INT64)
    size = op.Add(op.ReduceSum(counts), op.Constant(value_int=1))
    marks = op.ScatterElements(
        op.Expand(axis, size), op.CumSum(counts, axis), ones, reduction="add"
    )
    start, stop = op.Constant(value_ints=[0]), op.Constant(value_ints=[-1])
    return op.CastLike(op.Slice(op.CumSum(marks, axis), start, stop), repeats)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides what the converter says about itself, such as that torchvision is absent."""

    def keep(record: logging.LogRecord) -> bool:
        return "torchvision" not in record.getMessage()

    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    logger.addFilter(keep)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*isinstance.treespec, LeafSpec")
            yield
    finally:
        logger.removeFilter(keep)


def _cast_joined_tensors(graph: torch.fx.Graph) -> None:
    """``stack`` and ``cat`` take tensors of several types, which torch converts without a cast."""
    for node in graph.nodes:
        if node.target in (torch.ops.aten.stack.default, torch.ops.aten.cat.default):
            dtype = node.meta["val"].dtype
            for part in [own for own in node.all_input_nodes if own.meta["val"].dtype != dtype]:
                with graph.inserting_before(node):
                    cast = graph.call_function(torch.ops.aten.to.dtype, (part, dtype))
                cast.meta = part.meta | {"val": part.meta["val"].to(dtype)}
                node.replace_input_with(part, cast)


def _converted(program: ExportedProgram) -> onnx.ModelProto:
    _cast_joined_tensors(program.graph)
    own: dict[Any, Any] = {torch.ops.aten.repeat_interleave.Tensor: _repeat_interleave}
    try:
        with _quiet():
            converted = torch.onnx.export(
                program, opset_version=OPSET, verbose=False, custom_translation_table=own
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise PdpError(
            f"torch cannot convert an operation to ONNX ({str(cause).strip():.300}). Replace it, "
            "or export the model as a .pt2 file."
        ) from error
    assert converted is not None
    return converted.model_proto


def attach(
    g: Graph, program: ExportedProgram, arguments: Sequence[Value]
) -> Sequence[onnx.ValueInfoProto]:
    """Calls a program with some of the graph's values, and returns its outputs."""
    model = _converted(program)
    compose.add_prefix(model, f"torch{len(g.nodes)}/", rename_functions=False, inplace=True)
    for argument, parameter in zip(arguments, model.graph.input, strict=True):
        g.rename(argument, parameter.name)
    for node in model.graph.node:
        # They hold stack traces, with the paths of this machine.
        del node.metadata_props[:]
        g.nodes.append(node)
    g.constants += model.graph.initializer
    return model.graph.output
