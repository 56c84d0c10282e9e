"""The native library: loading it, its errors, and the shapes that its operators return."""

# Tracing or loading a graph needs these.
from pdp.ops import shapes  # noqa: F401
