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


def thread_count() -> int:
    """How many threads this thread's operators may use."""
    return native.pdp_threads()


def empty_output(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """An uninitialised CPU tensor, on huge pages if it is large enough for them."""
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    if tensor.nbytes >= 1 << 22:
        native.pdp_advise_huge_pages(
            ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
        )
    return tensor


def unknown_size() -> int:
    """In a fake kernel, a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()  # type: ignore[return-value]
