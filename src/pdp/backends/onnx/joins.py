"""The step that reads a side table."""

from itertools import pairwise
from typing import Any

import numpy as np

from pdp.backends.onnx.graph import Graph
from pdp.backends.onnx.lists import item_places, starts
from pdp.backends.onnx.translation import Operand, step
from pdp.schema import UNKNOWN_ID


def _texts(g: Graph, data: bytes, offsets: Any) -> Any:
    cells = [data[start:end] for start, end in pairwise((offsets ^ (offsets >> 63)).tolist())]
    try:
        b" ".join(cells).decode()
    except UnicodeDecodeError:
        raise g.refusal("its side table holds bytes that are not UTF-8 text.") from None
    return np.array(cells or [b""], object)


@step
def take(g: Graph, ids: Operand, **arrays: Any) -> Operand:
    places, lengths = g("Max", ids.values, UNKNOWN_ID) - UNKNOWN_ID, ids.lengths
    if (offsets := arrays.get("item_offsets")) is not None:
        lengths, firsts = g.constant(np.diff(offsets))[places], g.constant(offsets)[places]
        items = g("Range", 0, g("ReduceSum", lengths, keepdims=0), 1)
        rows = item_places(g, Operand(items, lengths))[0]
        places = items + (firsts - starts(g, lengths))[rows]
    if "bytes" not in arrays:
        found = {}
        for part, dtype in (("reals", np.float64), ("integers", np.int64)):
            if part in arrays:
                records = arrays[part].view(dtype).reshape(-1, arrays.get("fields", 1))
                cells = records[:, arrays.get(f"{part}_field", 0)]
                found[part] = g.constant(cells if len(cells) else np.zeros(1, dtype))[places]
        if offsets is not None and "integers" in found:
            return Operand(found["integers"], lengths, found.get("reals"))
        return Operand(next(iter(found.values())), lengths)
    texts = _texts(g, arrays["bytes"].tobytes(), arrays["byte_offsets"])
    missing = g.constant(arrays["byte_offsets"][1:] < 0)[places]
    return Operand(g.constant(texts)[places], lengths, missing=missing)
