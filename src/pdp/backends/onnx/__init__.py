"""Writes a program as standard ONNX operators, with one function per step."""

from pdp.backends.onnx import keys, lists, numbers, text, time  # noqa: F401 (They register steps.)
