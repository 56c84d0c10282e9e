"""Steps on whole lists, and those that turn lists into rows of a fixed width."""

from typing import Any

import numpy as np

from pdp.backends.onnx.graph import DOUBLE, Graph, Value
from pdp.backends.onnx.numbers import to_float
from pdp.backends.onnx.translation import Operand, step


def totals(g: Graph, like: Value, places: Value, amounts: Value | None = None) -> Value:
    """Adds up the amounts at each index of ``like``. Without amounts, it counts the places."""
    amounts = amounts or places.filled(1)
    zeros = like.filled(g("CastLike", 0, amounts))
    return g("ScatterElements", zeros, places, amounts, reduction="add")


def starts(g: Graph, lengths: Value) -> Value:
    return g("CumSum", lengths, 0, exclusive=1)


def item_places(g: Graph, items: Operand) -> tuple[Value, Value]:
    """Returns the row of each item, and its index within that row."""
    room = g("Expand", 0, items.values.shape() + 1)
    ends = totals(g, room, g("CumSum", items.lengths, 0))
    rows = g("Slice", g("CumSum", ends, 0), [0], [-1])
    return rows, rows.indexes() - starts(g, items.lengths)[rows]


def selected(g: Graph, items: Operand, mask: Value) -> Operand:
    lengths = totals(g, items.lengths, item_places(g, items)[0].kept(mask))
    return Operand(items.values.kept(mask), lengths, items.weights and items.weights.kept(mask))


def _scattered(g: Graph, like: Value, width: int, cells: Value, amounts: Value, how: str) -> Value:
    """Returns a matrix with a row for each of ``like``, which has the amounts at its flat cells."""
    zeros = g("Expand", g("CastLike", 0, amounts), like.shape() * width)
    flat = g("ScatterElements", zeros, cells, amounts, reduction=how)
    return g("Reshape", flat, g("Concat", like.shape(), [width], axis=0), allowzero=1)


@step
def trim(g: Graph, items: Operand, limit: int) -> Operand:
    rows, places = item_places(g, items)
    return selected(
        g, items, places < limit if limit > 0 else places - items.lengths[rows] >= limit
    )


@step
def weigh(g: Graph, ids: Operand, weights: Operand) -> Operand:
    bad = ~ids.lengths.equals(weights.lengths)
    return Operand(
        ids.values, g.checked(ids.lengths, bad, "each item needs one weight"), weights.values
    )


@step
def count_distinct(
    g: Graph, ids: Operand, frequency: str, factors: Any = None, norm: Any = None
) -> Operand:
    # Hashed ids can be too large to share an integer with their row, but their ranks are not.
    rows, ranks = item_places(g, ids)[0], g.several(3, "Unique", ids.values)[2]
    _, firsts, _, counts = g.several(4, "Unique", rows * ranks.size() + ranks)
    rows, values = rows[firsts], ids.values[firsts]
    weights = counts.filled(1.0) if frequency == "one" else counts.cast(DOUBLE)
    weights = g("Log", weights) + 1.0 if frequency == "log_count" else weights
    weights = weights if factors is None else weights * g.constant(factors)[values]
    mask = ~weights.equals(0.0)
    if norm:
        total = totals(g, ids.lengths, rows, weights * weights if norm == "l2" else abs(weights))
        weights /= (g("Sqrt", total) if norm == "l2" else total)[rows]
    return selected(g, Operand(values, totals(g, ids.lengths, rows), weights), mask)


@step
def multi_hot(g: Graph, ids: Operand, width: int, first_id: int) -> Operand:
    rows = item_places(g, ids)[0] if ids.lengths else ids.values.indexes()
    cells, like = rows * width + ids.values - first_id, ids.lengths or rows
    if not ids.weights:
        return Operand(_scattered(g, like, width, cells, cells.filled(np.float32(1)), "max"))
    sums = _scattered(g, like, width, cells, to_float(g, ids.weights), "add")
    return Operand(to_float(g, sums.cast(DOUBLE)))


@step
def pad(g: Graph, ids: Operand, width: int) -> Operand:
    rows, places = item_places(g, kept := trim(g, ids, width))
    return Operand(_scattered(g, ids.lengths, width, rows * width + places, kept.values, "none"))


@step
def to_vector(g: Graph, numbers: Operand, width: int) -> Operand:
    present = numbers.lengths > 0
    bad = present & ~numbers.lengths.equals(width)
    values = g.checked(to_float(g, numbers.values), bad, f"a vector does not have {width} values")
    # Row 0 is the zeros that stand in for a missing vector.
    vectors = g("Reshape", g("Concat", np.zeros(width, np.float32), values, axis=0), [-1, width])
    return Operand(vectors[present.choose(present.running_count(), 0)])
