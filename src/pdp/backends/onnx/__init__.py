"""Writes a program as standard ONNX operators, with one function per step."""

# They register steps.
from pdp.backends.onnx import folds, keys, lists, numbers, text, time  # noqa: F401
