"""The C++ operators: one module per family, with typed wrappers and fake kernels."""
