"""Loads the native library, which registers its operators under ``torch.ops.pdp``."""

import importlib
import importlib.resources
from typing import TYPE_CHECKING

import torch

_found = importlib.resources.files("pdp.ops") / "libpdp.so"
if not _found.is_file():
    raise ImportError(
        "pdp's native library is not built. Run `make build` or `pip install .` in the checkout."
    )
PATH = str(_found)
torch.ops.load_library(PATH)

if TYPE_CHECKING:
    import pdp.ops._native as native
else:
    native = importlib.import_module("pdp.ops._native")

__all__ = ["PATH", "native"]
