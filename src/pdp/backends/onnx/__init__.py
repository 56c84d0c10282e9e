"""Writes a program as standard ONNX operators, with one function per step."""

from pdp.backends.onnx import (  # noqa: F401 (They register steps.)
    expressions,
    folds,
    joins,
    keys,
    lists,
    numbers,
    readings,
    string_steps,
    text,
    time,
)
