"""Cuts text into tokens, as csrc/kernels/text/tokenizer.cpp does with ``ascii_only``."""

from typing import Any

from pdp.backends.onnx.graph import Graph, Value
from pdp.backends.onnx.keys import lookup
from pdp.backends.onnx.lists import item_places, selected, totals, trim
from pdp.backends.onnx.strings import BYTES, bytes_of, cut, grouped, joined, matches
from pdp.backends.onnx.translation import Operand, step
from pdp.program.steps import Table
from pdp.schema import UNKNOWN_ID

_SPACES = b" \t\n\v\f\r"
_PUNCTUATION = bytes(b for b in range(128) if not (chr(b).isalnum() or b in _SPACES + b"_"))


def _by_row(g: Graph, words: Operand, parts: Operand) -> Operand:
    """Turns a list of parts for each word into one for each row."""
    return parts._replace(lengths=totals(g, words.lengths, item_places(g, words)[0], parts.lengths))


def _words(g: Graph, texts: Value, punctuation: str) -> Operand:
    words = cut(g, texts, _SPACES)
    if punctuation == "remove":
        whole = joined(g, cut(g, words.values, _PUNCTUATION + b"_"))
        return selected(g, words._replace(values=whole), ~whole.equals(b""))
    if punctuation == "keep":
        return words
    return _by_row(g, words, cut(g, words.values, _PUNCTUATION, keep=punctuation == "tokens"))


def _characters(g: Graph, texts: Value) -> Operand:
    data = bytes_of(g, texts)
    leads = ~(data.values / 64).equals(2)
    firsts = selected(g, data, leads)
    sizes = totals(g, firsts.values, g("CumSum", leads.choose(1, 0), 0) - 1)
    return firsts._replace(values=joined(g, Operand(g.constant(BYTES)[data.values], sizes)))


def _ngrams(
    g: Graph, units: Operand, sizes: range, gap: bytes, *, or_whole: bool = False
) -> Operand:
    """With ``or_whole``, a list that is too short for any n-gram stands for itself."""
    rows, places = item_places(g, units)
    left, grams, found, owners = units.lengths[rows] - places, units.values, [], []
    for size in range(1, sizes.stop):
        fits = left >= size
        if size > 1:
            last = units.values[fits.choose(rows.indexes() + (size - 1), 0)]
            grams = fits.choose(grams.followed_by(gap).followed_by(last), grams)
        if size in sizes:
            fits = fits | places.equals(0) if or_whole and size == sizes.start else fits
            found.append(grams.kept(fits))
            owners.append(rows.kept(fits))
    return grouped(g, g("Concat", *found, axis=0), g("Concat", *owners, axis=0), units.lengths)


@step
def tokenize(g: Graph, text: Operand, analyzer: str, limit: int, **options: Any) -> Operand:
    if not options["ascii_only"]:
        raise g.refusal("no standard operator normalises Unicode. Fit it with ascii_only=True.")
    texts = text.missing.choose(b"", text.values) if text.missing else text.values
    if options["lowercase"]:
        # The locale C changes only ASCII. The extra string is there because no input may be empty.
        padded = g("Concat", BYTES[[32]], texts, axis=0)
        lowered = g("StringNormalizer", padded, case_change_action="LOWER", locale="C")
        texts = lowered[texts.indexes() + 1]
    words = _words(g, texts, options["punctuation"])
    if "slots" in options:
        ids = lookup(g, words, **{name: options[name] for name in Table._fields}).values
        words = selected(g, words, ids.equals(UNKNOWN_ID))
    if (shortest := options["min_word_length"]) > 1:
        if shortest > 1000:
            raise g.refusal("a regular expression counts to 1,000. Lower min_word_length.")
        words = selected(g, words, matches(g, words.values, f".{{{shortest},}}"))
    sizes = range(options["shortest_ngram"], options["longest_ngram"] + 1)
    if analyzer == "char_wb":
        spaced = g.constant(b" ").followed_by(words.values).followed_by(b" ")
        words = _by_row(g, words, _ngrams(g, _characters(g, spaced), sizes, b"", or_whole=True))
    elif analyzer == "char":
        spaced = (item_places(g, words)[1] > 0).choose(b" ", b"").followed_by(words.values)
        words = _ngrams(g, _by_row(g, words, _characters(g, spaced)), sizes, b"")
    elif sizes.stop > 2:
        words = _ngrams(g, words, sizes, b" ")
    return trim(g, words, limit) if limit else words
