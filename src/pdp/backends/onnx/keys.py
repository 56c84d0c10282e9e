"""Steps from text to ids, and from ids to fitted values."""

import re
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from pdp.backends.onnx.graph import INT64, STRING, Graph, Value
from pdp.backends.onnx.strings import cut, joined, matches, xxh64
from pdp.backends.onnx.translation import (
    MISSING_TEXT,
    Operand,
    Translation,
    step,
    step_of_nodes,
    step_per_value,
)
from pdp.program.nodes import Node
from pdp.program.steps import Table
from pdp.schema import MISSING_ID, UNKNOWN_ID

_TRAILING_ZERO = r"-?(0|[1-9][0-9]*)\.[0-9]*0"
_WORDS = {"[tT][rR][uU][eE]": b"true", "[fF][aA][lL][sS][eE]": b"false", "-0": b"0"}
_RESPELLED = re.compile(f"(?!true$|false$)({'|'.join([_TRAILING_ZERO, *_WORDS])})".encode())


def _without_suffix(g: Graph, texts: Value, suffix: str) -> Value:
    """The texts must hold no bar. ONNX can shorten a string only by splitting it."""
    texts = texts.followed_by(b"|")
    for end in (f"{suffix}|", "|"):
        pieces = g.several(2, "StringSplit", texts, delimiter=end, maxsplit=1)[0]
        texts = g("Slice", pieces, [0], [1], [1]).flat()
    return texts


@step_per_value
def respell(g: Graph, texts: Value) -> Value:
    def padded(own: Value) -> Value:
        return matches(g, own, _TRAILING_ZERO)

    short = padded(texts).choose(texts, b"0.")
    (short,) = g.loop(padded, lambda own: [_without_suffix(g, own, "0")], short)
    texts = padded(texts).choose(_without_suffix(g, short, "."), texts)
    for pattern, word in _WORDS.items():
        texts = matches(g, texts, pattern).choose(word, texts)
    return texts


def _keys(g: Graph, table: Table) -> dict[bytes, int]:
    data = table.key_data.tobytes()
    keys = [data[start:end] for start, end in pairwise(table.key_offsets.tolist())]
    try:
        b" ".join(keys).decode()
    except UnicodeDecodeError:
        raise g.refusal("its values are bytes that are not UTF-8 text.") from None
    return {key: index for index, key in enumerate(keys)}


def mapped(g: Graph, keys: Value, table: dict[bytes, int] | dict[int, int]) -> Value:
    """Returns the table's value for each key, or -1."""
    if not table:
        return keys.filled(-1)
    kind = "strings" if isinstance(next(iter(table)), bytes) else "int64s"
    pairs = {f"keys_{kind}": list(table), "values_int64s": list(table.values())}
    return g("LabelEncoder", keys, domain="ai.onnx.ml", default_int64=-1, **pairs)


@step
def lookup(g: Graph, text: Operand, **options: Any) -> Operand:
    table = Table(*map(options.get, Table._fields))  # type: ignore[arg-type]
    keys, buckets = _keys(g, table), table.unknown_buckets
    if text.missing and MISSING_TEXT in keys:
        raise g.refusal(
            f"it has the value {MISSING_TEXT.decode()!r}, which stands for a missing one in ONNX. "
            "Fit with None in its place."
        )
    plain = respell(g, text.values) if table.respell else text.values
    index = mapped(g, plain, keys)
    if table.respell and any(map(_RESPELLED.fullmatch, keys)):
        # partial_fit can add a key in another spelling, and that one wins.
        own = mapped(g, text.values, keys)
        index = (own < 0).choose(index, own)
    unknown = g.constant(UNKNOWN_ID)
    if buckets > 1:
        unknown += (xxh64(g, (index < 0).choose(plain, b""), table.seed) % np.uint64(buckets)).cast(
            INT64
        )
    ids = (index < 0).choose(unknown, index + (UNKNOWN_ID + buckets))
    return Operand(text.missing.choose(MISSING_ID, ids) if text.missing else ids, text.lengths)


@step
def spell_bin(g: Graph, ids: Operand) -> Operand:
    return Operand((ids.values - (UNKNOWN_ID + 1)).cast(STRING), missing=ids.values <= UNKNOWN_ID)


@step
def join_keys(g: Graph, *parts: Operand) -> Operand:
    """The separators are those of ``steps.split_key``."""

    def escape(texts: Value, needed: Value) -> list[Value]:
        pieces = cut(g, texts, b"\x1d\x1e\x1f", keep=True)
        marked = matches(g, pieces.values, r"[\x1d-\x1f]").choose(b"\x1d", b"")
        marked = marked.followed_by(pieces.values)
        return [joined(g, pieces._replace(values=marked)), needed.filled(False)]

    def escaped(part: Operand) -> Value:
        # Escaping is slow and seldom needed, so it is in a loop that runs at most once.
        needed = matches(g, part.values, r"\C*[\x1d-\x1f]\C*")
        texts = g.loop(lambda _, needed: needed, escape, part.values, needed)[0]
        return part.missing.choose(b"\x1e", texts) if part.missing else texts

    return Operand(reduce(lambda a, b: a.followed_by(b"\x1f").followed_by(b), map(escaped, parts)))


@step_of_nodes
def gather(g: Translation, ids: Node, slots: Node | None = None, /, **options: Any) -> Operand:
    table = next(options[name] for name in ("floats", "reals", "integers") if name in options)
    if slots and slots.step == "fold":
        # Without its position, a row belongs to no fold, so the file needs no other slots.
        return Operand(g.constant(table[:, slots.options["folds"]])[g.operand(ids).values])
    places = [g.operand(own).values.column() for own in (ids, slots) if own]
    return Operand(g("GatherND", table, g("Concat", *places, axis=1)))
