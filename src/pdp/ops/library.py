"""Loads the native library, which registers its operators under ``torch.ops.pdp``."""

import ctypes
import importlib.resources
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_NAME = "libpdp.dylib" if sys.platform == "darwin" else "libpdp.so"


def _find() -> str:
    found = importlib.resources.files("pdp.ops") / _NAME
    if not found.is_file():
        raise ImportError(
            f"pdp's native library {_NAME} is not built. Run `make build` or `pip install .` in "
            "the checkout."
        )
    return str(found)


PATH = _find()
torch.ops.load_library(PATH)

# The few C functions that are not operators, because they take no tensors.
native = ctypes.CDLL(PATH)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keeps this thread's operators off torch's pool, for callers with threads of their own."""
    before = native.pdp_set_serial(1)
    try:
        yield
    finally:
        native.pdp_set_serial(before)
