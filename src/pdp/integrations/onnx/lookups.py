"""Vocabularies as ``LabelEncoder`` nodes, as csrc/kernels/table.cpp."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pdp.features.lookup import LookupStage
from pdp.features.vocabulary import Vocabularies
from pdp.integrations.onnx.graph import DOUBLE, MISSING_TEXT, STRING, Graph, refusal
from pdp.integrations.onnx.lists import multi_hot, one_hot, trimmed
from pdp.program.layout import Form
from pdp.schema import MISSING_ID, UNKNOWN_ID

_TRAILING_ZERO = r"-?(0|[1-9][0-9]*)\.[0-9]*0"
_WORDS = {"[tT][rR][uU][eE]": b"true", "[fF][aA][lL][sS][eE]": b"false", "-0": b"0"}
_RESPELLED = re.compile("(?!true$|false$)(" + "|".join([_TRAILING_ZERO, *_WORDS]) + ")")


def _without_suffix(g: Graph, text: str, suffix: str) -> str:
    """For text without a bar. ONNX can cut a string only by splitting it."""
    ended = g("StringConcat", text, b"|")
    for end in (f"{suffix}|", "|"):
        parts = g("StringSplit", ended, outputs=2, delimiter=end, maxsplit=1)
        ended = g("Reshape", g("Slice", parts, [0], [1], [1]), [-1])
    return ended


def respelled(g: Graph, text: str) -> str:
    """As ``respelled`` in csrc/kernels/spelling.cpp: "2.50" gives "2.5", and "True" "true"."""
    padded = g("RegexFullMatch", text, pattern=_TRAILING_ZERO)
    short = g("Where", padded, text, b"0.")
    # Together these take off any number of zeros below 64, and then a bare point.
    for suffix in (*("0" * 2**power for power in reversed(range(6))), "."):
        short = _without_suffix(g, short, suffix)
    text = g("Where", padded, short, text)
    for pattern, word in _WORDS.items():
        text = g("Where", g("RegexFullMatch", text, pattern=pattern), word, text)
    return text


def keys_of(feature: str, vocabularies: Vocabularies, table: int) -> list[bytes]:
    """The keys of a table that needs no hash."""
    rule = vocabularies.rules[table]
    if rule.max_size == 0 or rule.oov_buckets > 1:
        option = "hash_buckets" if rule.max_size == 0 else "oov_buckets"
        raise refusal(
            feature, f"{option}= hashes strings, which no standard operator does. Fit without it."
        )
    return vocabularies.keys(table).to_pylist()


def as_text(feature: str, keys: Iterable[bytes]) -> list[str]:
    try:
        texts = [key.decode() for key in keys]
    except UnicodeDecodeError:
        raise refusal(feature, "its values are bytes that are not UTF-8 text.") from None
    if MISSING_TEXT in texts:
        raise refusal(
            feature,
            f"it has the value {MISSING_TEXT!r}, which stands for a missing one in ONNX. Fit with "
            "None in its place.",
        )
    return texts


def numbered(g: Graph, text: str, keys: Sequence[str]) -> str:
    """The id of each string, where the keys have those after the unknown id."""
    first = UNKNOWN_ID + 1
    return g(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=[MISSING_TEXT, *keys],
        values_int64s=[MISSING_ID, *range(first, first + len(keys))],
        default_int64=UNKNOWN_ID,
    )


def ids_of(g: Graph, text: str, feature: str, vocabularies: Vocabularies, table: int) -> str:
    """The id of each string in a table."""
    keys = as_text(feature, keys_of(feature, vocabularies, table))
    if not vocabularies._respell[table]:
        return numbered(g, text, keys)
    ids = numbered(g, respelled(g, text), keys)
    if not any(map(_RESPELLED.fullmatch, keys)):
        return ids
    # partial_fit can add a key in another spelling, and that one wins.
    own = numbered(g, text, keys)
    return g("Where", g("Equal", own, UNKNOWN_ID), ids, own)


def lower_lookups(g: Graph, stage: LookupStage) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, feature in stage.features.items():
        table, source = stage.table_of[name], feature.source(name)
        cardinality = stage.vocabularies.cardinality(table)
        if feature.form == Form.TEXT:
            ids = ids_of(g, g.cells(source, STRING), name, stage.vocabularies, table)
            results[name] = one_hot(g, ids, cardinality) if feature.is_dense() else ids
            continue
        lists = g.lists(source, STRING)
        lists = lists._replace(values=ids_of(g, lists.values, name, stage.vocabularies, table))
        if column := feature.weights_source(name):
            given = g.lists(column, DOUBLE)
            bad = g.differs(given.lengths, lists.lengths)
            weights = g.checked(g.narrowed(given.values), bad, name, "each item needs one weight")
            lists = lists._replace(weights=weights)
        lists = trimmed(g, lists, feature.limit())
        results[name] = multi_hot(g, lists, cardinality) if feature.is_dense() else lists
    return results
