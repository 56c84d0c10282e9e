"""Puts nodes together as the tensors that a program returns."""

import torch
from onnx import helper

from pdp.backends.onnx.graph import BOOL, DOUBLE, FLOAT, Value
from pdp.backends.onnx.numbers import to_float
from pdp.backends.onnx.strings import bytes_of
from pdp.backends.onnx.translation import Operand, Translation
from pdp.ops.shapes import ResultLayout
from pdp.program.nodes import Result


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def _part(g: Translation, own: Operand, part: str) -> Value:
    if part == "weights":
        # A list of numbers is its own weights, and ids without any weigh 1.
        are_numbers = g("CastLike", 0.5, own.values).cast(BOOL)
        return to_float(g, own.weights or are_numbers.choose(own.values.cast(DOUBLE), 1.0))
    if part in ("bytes", "lengths"):
        data, lengths, *_ = bytes_of(g, own.missing.choose(b"", own.values))
        return data if part == "bytes" else own.missing.choose(-1, lengths)
    return own.lengths if part == "counts" else own.values


def tensor_of(g: Translation, result: Result) -> Value:
    kind, parts = element_type(result.dtype), []
    for node in result.nodes:
        part = _part(g, g.operand(node), result.part)
        if result.layout == ResultLayout.ROWS and node.width is None:
            part = (to_float(g, part) if kind == FLOAT else part).column()
        parts.append(g("Unsqueeze", part, [0]) if result.layout == ResultLayout.COLUMNS else part)
    whole = g("Concat", *parts, axis=int(result.layout == ResultLayout.ROWS)).cast(kind)
    return g("Reshape", whole, [-1, *result.shape]) if result.layout == ResultLayout.ROWS else whole
