"""Takes strings apart and hashes them, although ONNX can only join, split and sort them."""

from typing import Any

import numpy as np

from pdp.backends.onnx.graph import INT64, UINT64, Graph, Value
from pdp.backends.onnx.lists import selected, starts, totals
from pdp.backends.onnx.translation import Operand

BYTES = np.array([bytes([byte]) for byte in range(256)], object)
# UTF-8's lead prefix, and the weight of a byte, by how many bytes of the character follow it.
_LEADS, _UNITS = [0, 0xC0, 0xE0, 0xF0], [1, 64, 64**2, 64**3]
_P1, _P2, _P3, _P4, _P5 = map(
    np.uint64,
    (
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ),
)


def matches(g: Graph, texts: Value, pattern: str) -> Value:
    return g("RegexFullMatch", texts, pattern=pattern)


def cut(g: Graph, texts: Value, separators: bytes, *, keep: bool = False) -> Operand:
    """Returns each text's pieces, without empty ones. With ``keep``, each separator is a piece."""
    pieces, owners = texts, texts.indexes()
    for separator in BYTES[list(separators)]:
        split, counts = g.several(2, "StringSplit", pieces, delimiter=separator)
        if keep:
            between = g("Range", 1, split.shape()[1] + 1, 1) < counts.column()
            split = g("Concat", split.column(), between.choose(separator, b"").column(), axis=2)
        filled = g("NonZero", ~split.equals(b""))
        pieces, owners = g("GatherND", split, g("Transpose", filled)), owners[filled[0]]
    return Operand(pieces, totals(g, texts, owners))


def joined(g: Graph, pieces: Operand) -> Value:
    """Returns each list of strings as one string."""
    padded, firsts = g("Concat", pieces.values, BYTES[:1], axis=0), starts(g, pieces.lengths)
    ends = firsts + pieces.lengths

    def add_one(texts: Value, at: Value) -> list[Value]:
        return [texts.followed_by((at < ends).choose(padded[at], b"")), g("Min", at + 1, ends)]

    return g.loop(lambda _, at: at < ends, add_one, ends.filled(b""), firsts)[0]


def bytes_of(g: Graph, texts: Value) -> Operand:
    """Returns the bytes of each text, as lists of integers.

    ``Unique`` sorts strings, and so compares them. A text's next byte is the greatest that, after
    the bytes already found, does not sort behind the text. Each comparison finds two of its bits.
    """
    spelled = g.constant(BYTES)

    def find_next(
        rest: Value, prefixes: Value, owners: Value, found: Value, by: Value
    ) -> list[Value]:
        going = ~rest.equals(prefixes)
        rest, prefixes, owners = (own.kept(going) for own in (rest, prefixes, owners))
        byte = owners.filled(0)
        for unit in (64, 16, 4, 1):
            guesses = prefixes.column().followed_by(spelled[byte.column() + np.arange(1, 4) * unit])
            ranks = g.several(3, "Unique", g("Concat", rest.column(), guesses, axis=1).flat())[2]
            ranks = g("Reshape", ranks, [-1, 4])
            not_behind = (ranks <= g("Gather", ranks, [0], axis=1)).cast(INT64)
            byte += (g("ReduceSum", not_behind, [1], keepdims=0) - 1) * unit
        found, by = g("Concat", found, byte, axis=0), g("Concat", by, owners, axis=0)
        return [rest, prefixes.followed_by(spelled[byte]), owners, found, by]

    nothing = g.constant(np.empty(0, np.int64))
    state = (texts, texts.filled(b""), texts.indexes(), nothing, nothing)
    *_, found, owners = g.loop(lambda rest, prefixes, *_: ~rest.equals(prefixes), find_next, *state)
    return grouped(g, found, owners, texts)


def codes_of(g: Graph, texts: Value) -> Operand:
    """Returns the code points of each text, as lists of integers."""
    data, invalid = bytes_of(g, texts), ~matches(g, texts, r"[^\x{d800}-\x{dfff}]*")
    leads = ~(g.checked(data.values, invalid, "a text is not UTF-8") / 64).equals(2)
    firsts, owners = selected(g, data, leads), leads.running_count() - 1
    sizes = totals(g, firsts.values, owners)
    bits = data.values - leads.choose(g.constant(_LEADS)[sizes - 1][owners], 0x80)
    units = g.constant(_UNITS)[g("CumSum", sizes, 0)[owners] - 1 - owners.indexes()]
    return firsts._replace(values=totals(g, sizes, owners, bits * units))


def characters_of(g: Graph, codes: Value) -> Value:
    """Returns each code point as a string."""
    spelled = g.constant(BYTES)
    tails = g("ReduceSum", (codes.column() >= [0x80, 0x800, 0x10000]).cast(INT64), [1], keepdims=0)
    texts = spelled[codes / g.constant(_UNITS)[tails] + g.constant(_LEADS)[tails]]
    for tail in (2, 1, 0):
        texts = texts.followed_by((tails > tail).choose(spelled[codes / 64**tail % 64 + 0x80], b""))
    return texts


def grouped(g: Graph, values: Value, owners: Value, like: Value) -> Operand:
    """Returns a list for each index of ``like``, of the values that it owns, in their order."""
    return Operand(values[owners.sort_order()], totals(g, like, owners))


def xxh64(g: Graph, texts: Value, seed: int) -> Value:
    """Returns the uint64 hash of each text, as csrc/base/xxh64.h does."""

    def shifted(x: Value, bits: Any, direction: str = "RIGHT") -> Value:
        return g("BitShift", x, np.uint64(bits), direction=direction)

    def rotated(x: Value, bits: Any) -> Value:
        return shifted(x, bits, "LEFT") + shifted(x, 64 - bits)

    def mixed(lane: Value, total: Any = np.uint64(0)) -> Value:  # noqa: B008
        return rotated(lane * _P2 + total, 31) * _P1

    def chosen(mask: Value, a: Value, b: Any) -> Value:
        # ONNX Runtime has no Where for uint64.
        return (a - b) * mask.cast(UINT64) + b

    distinct, _, inverse = g.several(3, "Unique", texts)
    data, lengths, *_ = bytes_of(g, distinct)
    # This gives the eight bytes from each place on, and so any word is one Gather away.
    words = g("Concat", data, [0] * 40, axis=0).cast(UINT64)
    for size in (1, 2, 4):
        later = g("Slice", words, [size], [2**62])
        words = g("Slice", words, [0], [-size]) + shifted(later, 8 * size, "LEFT")
    at = starts(g, lengths)
    ends = at + lengths

    def add_stripe(sums: Value, at: Value) -> list[Value]:
        going, lanes = ends - at >= 32, words[at.column() + np.arange(4) * 8]
        return [chosen(going.column(), mixed(lanes, sums), sums), going.choose(at + 32, at)]

    initial = [(seed + own) % 2**64 for own in (int(_P1) + int(_P2), int(_P2), 0, -int(_P1))]
    sums = at.column().filled(np.uint64(0)) + np.array(initial, np.uint64)
    sums, at = g.loop(lambda _, at: ends - at >= 32, add_stripe, sums, at)
    a, b, c, d = (g("Gather", sums, lane, axis=1) for lane in range(4))
    long = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18)
    for lane in (a, b, c, d):
        long = (long ^ mixed(lane)) * _P1 + _P4
    state = chosen(lengths >= 32, long, np.uint64((seed + int(_P5)) % 2**64)) + lengths.cast(UINT64)
    for size in (8, 8, 8, 4, 1, 1, 1):
        going, word = ends - at >= size, g("BitwiseAnd", words[at], np.uint64(256**size - 1))
        if size == 8:
            after = rotated(state ^ mixed(word), 27) * _P1 + _P4
        elif size == 4:
            after = rotated(state ^ (word * _P1), 23) * _P2 + _P3
        else:
            after = rotated(state ^ (word * _P5), 11) * _P1
        state, at = chosen(going, after, state), going.choose(at + size, at)
    for bits, factor in ((33, _P2), (29, _P3), (32, np.uint64(1))):
        state = (state ^ shifted(state, bits)) * factor
    return state[inverse]
