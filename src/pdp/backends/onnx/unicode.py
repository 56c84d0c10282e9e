"""Finds the native tokenizer's rules for each character, by running it on all of them."""

import sys
from functools import cache, partial
from typing import Any, NamedTuple
from unicodedata import combining, normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdp.backends.cpu import array_program
from pdp.program import nodes, steps
from pdp.program.expression_steps import change_case
from pdp.program.layout import Form

WORD, MARK, SPACE, PUNCTUATION = range(4)
UNCASED, IGNORED, CASED = range(3)
CODES = sys.maxunicode + 1


class Rules(NamedTuple):
    """The arrays have an entry per code point.

    Attributes:
        kinds: ``WORD``, ``MARK``, ``SPACE`` or ``PUNCTUATION``.
        cases: ``UNCASED``, ``IGNORED`` or ``CASED``, which decide whether a sigma ends its word.
        classes: The canonical combining class.
        parts: The full decomposition of each character that has one.
        composites: The character that two make together, by ``first * CODES + second``.
    """

    kinds: NDArray[Any]
    cases: NDArray[Any]
    classes: NDArray[Any]
    parts: dict[str, str]
    composites: dict[int, int]


def _strings(data: NDArray[np.uint8], lengths: NDArray[Any]) -> pa.Array:
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    return pa.StringArray.from_buffers(lengths.size, pa.py_buffer(offsets), pa.py_buffer(data))


def _tokenized(texts: pa.Array, before: str = "", after: str = "", **options: Any) -> pa.Array:
    """Returns the native tokens of each ``before + text + after``, joined by spaces."""
    texts = pc.binary_join_element_wise(before, texts, after, "")
    options = {"lowercase": False, "strip_accents": False, "punctuation": "keep", **options}
    run = array_program(
        Form.TEXT, lambda text: nodes.packed(Form.TEXT_LIST, [steps.tokenize(text, **options)])
    )
    sizes = pc.binary_length(texts).to_numpy()
    counts, data, lengths = run(np.frombuffer(texts.buffers()[2], np.uint8, sizes.sum()), sizes)
    rows = np.append(0, counts.cumsum())
    return pc.binary_join(pa.ListArray.from_arrays(rows, _strings(data, lengths)), " ")


def _all_characters() -> pa.Array:
    codes = np.arange(CODES, dtype="<u4")
    # UTF-8 has no surrogates, so any other character can fill their places.
    codes[0xD800:0xE000] = ord("?")
    data = np.frombuffer(codes.tobytes().decode("utf-32-le").encode(), np.uint8)
    return _strings(data, np.searchsorted([0, 0x80, 0x800, 0x10000], codes, "right"))


@cache
def rules(ascii_only: bool) -> Rules:
    characters, plain = _all_characters(), partial(_tokenized, ascii_only=ascii_only)
    gaps = pc.count_substring(plain(characters, "0", "0", punctuation="tokens"), " ").to_numpy()
    is_word = pc.not_equal(plain(characters, punctuation="split"), "").to_numpy(False)
    kinds = np.select([gaps == 1, gaps > 1, is_word], [SPACE, PUNCTUATION, WORD], MARK)
    sigmas = (plain(characters, before, "Σ", lowercase=True) for before in ("", "A"))
    cases = np.sum([pc.ends_with(own, "ς").to_numpy(False) for own in sigmas], axis=0)

    # Tokens are always composed, so they do not show a character's parts or its combining class.
    # Unicode never changes these, so Python's are right for characters that the tokenizer knows.
    classes = np.zeros(CODES, np.uint8)
    classes[kinds == MARK] = [combining(c) for c in characters.filter(kinds == MARK).to_pylist()]
    parts = {c: own for c in map(chr, range(CODES)) if (own := normalize("NFD", c)) != c}
    wholes = plain(pa.array(parts)).to_pylist()
    rejoined = plain(pa.array(parts.values())).to_pylist()
    parts = {c: parts[c] for c, a, b in zip(parts, wholes, rejoined, strict=True) if a == b}
    composites = {
        ord(normalize("NFC", parts[c][:-1])) * CODES + ord(parts[c][-1]): ord(c)
        for c in sorted(parts.keys() & rejoined)
    }
    # Hangul syllables hold no marks to reorder, so they stay whole.
    parts = {c: own for c, own in parts.items() if not "가" <= c <= "힣"}
    return Rules(kinds.astype(np.int8), cases.astype(np.int8), classes, parts, composites)


@cache
def case_changes(upper: bool) -> dict[int, str]:
    """Returns what each character that has another case becomes."""
    characters = _all_characters()
    run = array_program(
        Form.TEXT, lambda text: nodes.packed(Form.TEXT, [change_case(text, upper=upper)])
    )
    sizes = pc.binary_length(characters).to_numpy()
    new = _strings(*run(np.frombuffer(characters.buffers()[2], np.uint8, sizes.sum()), sizes))
    changed = pc.not_equal(new, characters).to_numpy(False)
    return dict(zip(np.flatnonzero(changed).tolist(), new.filter(changed).to_pylist(), strict=True))


@cache
def replacements(**options: Any) -> dict[int, list[int]]:
    """Returns the codes of each character that changes when decomposed, lowered and stripped."""
    characters, own = _all_characters(), rules(options["ascii_only"])
    cleaned = _tokenized(characters, **options)
    changed = pc.not_equal(cleaned, characters).to_numpy(False) & (own.kinds != SPACE)
    changed[[ord(c) for c in own.parts if own.kinds[ord(c)] != SPACE]] = True
    texts = zip(np.flatnonzero(changed).tolist(), cleaned.filter(changed).to_pylist(), strict=True)
    return {code: [ord(p) for c in text for p in own.parts.get(c, c)] for code, text in texts}
