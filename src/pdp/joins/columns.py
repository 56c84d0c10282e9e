"""The columns of a side table, as arrays in which any row can be found at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.counts import offsets_of
from pdp.file_format.state import State
from pdp.program.layout import TENSORS, Form

# By the name of their part in the packed layout, or else of their option in ``steps.take``.
Arrays = dict[str, NDArray[Any]]


def missing_row(form: Form) -> Arrays:
    """One packed row that is missing."""
    fills = {"values": np.nan, "lengths": -1}
    return {
        part: np.full(int(follows == "cells"), fills.get(part, 0), str(dtype).split(".")[1])
        for part, dtype, follows in TENSORS[form]
    }


def kept_rows(packed: Arrays, kept: NDArray[np.bool_]) -> Arrays:
    """Some rows of a packed column."""
    items = kept.repeat(packed["counts"]) if "counts" in packed else kept
    masks = {"counts": kept}
    if "bytes" in packed:
        masks["bytes"] = items.repeat(packed["lengths"].clip(0))
    return {part: array[masks.get(part, items)] for part, array in packed.items()}


def addressable(packed: Mapping[str, NDArray[Any]]) -> Arrays:
    """Turns a packed column into the arrays of ``steps.take``."""
    renamed = {"values": "reals", "integers": "integers", "bytes": "bytes"}
    arrays = {renamed[part]: array for part, array in packed.items() if part in renamed}
    if "counts" in packed:
        arrays["item_offsets"] = offsets_of(packed["counts"])
    if "lengths" in packed:
        offsets = arrays["byte_offsets"] = offsets_of(packed["lengths"])
        np.invert(offsets[1:], out=offsets[1:], where=packed["lengths"] < 0)
    return arrays


def restored_column(state: State, prefix: str, form: Form, rows: int) -> Arrays:
    """Takes back the arrays of a column, and checks them."""
    arrays: Arrays = {}
    if form.is_list:
        offsets = arrays["item_offsets"] = state.array(f"{prefix}item_offsets", np.int64, rows + 1)
        state.offsets(f"{prefix}item_offsets", rows, rows := int(offsets[-1]))
    parts = {part for part, _, _ in TENSORS[form]}
    if "values" in parts:
        arrays["reals"] = state.array(f"{prefix}reals", np.float64, rows, finite=False)
    if "integers" in parts:
        arrays["integers"] = state.array(f"{prefix}integers", np.int64, rows)
    if "bytes" in parts:
        data = arrays["bytes"] = state.array(f"{prefix}bytes", np.uint8, None)
        ends = arrays["byte_offsets"] = state.array(f"{prefix}byte_offsets", np.int64, rows + 1)
        plain = State({"byte_offsets": ends ^ (ends >> 63)}, prefix)
        plain.offsets("byte_offsets", rows, len(data))
    return arrays
