"""From a raw table to PyTorch tensors, the same way in training and in serving."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Names are imported on first use, so that `pdp --help` does not wait for torch.
# __init__.pyi lists the same names for type checkers.
_HOMES = {
    "Batch": "pdp.tensors.batch",
    "PdpError": "pdp.errors",
    "Schema": "pdp.schema",
}

__all__ = sorted([*_HOMES, "nn"])


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("pdp.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'pdp' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
