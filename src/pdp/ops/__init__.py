"""The C++ operators: one module per family, with typed wrappers and fake kernels."""

# Tracing or loading a graph needs the fake kernels of all of them.
from pdp.ops import (  # noqa: F401
    batching,
    cross,
    dates,
    lists,
    numbers,
    series,
    text,
    vocabulary,
)
