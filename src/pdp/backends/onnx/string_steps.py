"""The steps of expressions that compare, cut and change text."""

import math
from typing import Any

import numpy as np

from pdp.backends.onnx import unicode
from pdp.backends.onnx.expressions import absent
from pdp.backends.onnx.graph import DOUBLE, Graph, Value
from pdp.backends.onnx.keys import mapped
from pdp.backends.onnx.lists import item_places, selected, starts, totals
from pdp.backends.onnx.numbers import COMPARISONS
from pdp.backends.onnx.strings import bytes_of, characters_of, codes_of, joined, matches
from pdp.backends.onnx.text import with_final_sigmas
from pdp.backends.onnx.translation import Operand, step

_SPACES = [*range(9, 14), 32, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029]
_SPACES += [0x202F, 0x205F, 0x3000]
_SEARCHES = {"starts_with": r"{}\C*", "ends_with": r"\C*{}", "contains": r"\C*{}\C*"}


def _present(text: Operand) -> Value:
    return absent(text).choose(b"", text.values)


def _number(text: Operand, value: Value) -> Operand:
    return Operand(absent(text).choose(math.nan, value.cast(DOUBLE)))


def _text(g: Graph, like: Operand, codes: Operand) -> Operand:
    characters = codes._replace(values=characters_of(g, codes.values))
    return Operand(joined(g, characters), missing=absent(like))


@step
def compare_text(
    g: Graph, x: Operand, y: Operand | None = None, *, function: str, right: str = ""
) -> Operand:
    if function in _SEARCHES:
        if y is not None:
            raise g.refusal(f"ONNX has {function} only for a constant, and not for a column.")
        escaped = "".join(rf"\x{{{ord(character):x}}}" for character in right)
        return _number(x, matches(g, x.values, _SEARCHES[function].format(escaped)))
    other = y.values if y else g.constant(np.array([right.encode(errors="replace")], object))
    x = x._replace(missing=absent(x) | absent(y)) if y else x
    if function in ("equal", "not_equal"):
        return _number(x, COMPARISONS[function](x.values, other))
    # Unique sorts strings by their bytes, and nothing else orders them.
    ranks = g.several(3, "Unique", g("Concat", x.values, other, axis=0))[2]
    first, second = (
        g("Slice", ranks, [0], x.values.shape()),
        g("Slice", ranks, x.values.shape(), [2**62]),
    )
    return _number(x, COMPARISONS[function](first, second))


@step
def match(g: Graph, text: Operand, re2: str, **table: Any) -> Operand:
    if not re2:
        raise g.refusal(r"its pattern has \b, which in ONNX knows only the letters of ASCII.")
    return _number(text, matches(g, text.values, rf"(?s:.*){re2}(?s:.*)"))


@step
def change_case(g: Graph, text: Operand, upper: bool) -> Operand:
    # The space keeps a sigma from looking into the next row.
    codes = codes_of(g, _present(text).followed_by(b" "))
    rows, places = item_places(g, codes)
    kept = places < codes.lengths[rows] - 1
    own = (codes.values if upper else with_final_sigmas(g, codes.values, False)).kept(kept)
    changes = unicode.case_changes(upper)
    row = mapped(g, own, {code: index for index, code in enumerate(changes)})
    changed = g.constant(np.array([to.encode() for to in changes.values()], object))[row]
    pieces = Operand((row < 0).choose(characters_of(g, own), changed), codes.lengths - 1)
    return Operand(joined(g, pieces), missing=absent(text))


@step
def strip(g: Graph, text: Operand, start: bool, end: bool, characters: Any = None) -> Operand:
    codes = codes_of(g, _present(text))
    listed = _SPACES if characters is None else map(ord, characters)
    stays = mapped(g, codes.values, dict.fromkeys(listed, 1)) < 0
    rows = item_places(g, codes)[0]
    counts = totals(g, codes.lengths, rows.kept(stays))
    before = stays.running_count(exclusive=1) - starts(g, counts)[rows]
    kept = (stays | (before > (0 if start else -1))) & (before < counts[rows] + int(not end))
    return _text(g, text, selected(g, codes, kept))


@step
def text_length(g: Graph, text: Operand, characters: bool) -> Operand:
    return _number(text, (codes_of if characters else bytes_of)(g, _present(text)).lengths)


@step
def substring(g: Graph, text: Operand, offset: int, length: int) -> Operand:
    codes = codes_of(g, _present(text))
    rows, places = item_places(g, codes)
    places -= codes.lengths[rows] + offset if offset < 0 else offset
    return _text(g, text, selected(g, codes, (places >= 0) & (places < length)))


@step
def split(g: Graph, text: Operand, by: str) -> Operand:
    parts, counts = g.several(2, "StringSplit", _present(text), delimiter=by)
    # The runtime finds no part in an empty text, which has one.
    counts = absent(text).choose(0, g("Max", counts, 1))
    parts = g("Concat", parts, counts.column().filled(b""), axis=1)
    kept = g("Range", 0, parts.shape()[1], 1) < counts.column()
    values = parts.flat().kept(kept.flat())
    return Operand(values, counts, missing=values.filled(False))


@step
def concatenate(g: Graph, left: Operand, right: Operand) -> Operand:
    return Operand(left.values.followed_by(right.values), missing=absent(left) | absent(right))
