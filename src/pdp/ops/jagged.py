"""Operators on jagged tensors."""

from pdp.ops.jagged_portable import (
    cat,
    join_columns,
    max_rows,
    offsets_of,
    pad,
    sum_rows,
    take,
    take_dense,
    unpad,
)

__all__ = [
    "cat",
    "join_columns",
    "max_rows",
    "offsets_of",
    "pad",
    "sum_rows",
    "take",
    "take_dense",
    "unpad",
]
