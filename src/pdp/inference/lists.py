"""Tells lists that are written as text from names and sentences that hold punctuation."""

import re

import pyarrow.compute as pc

from pdp.inference.tallies import TextTally

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MOST_WORDS = 2.5


def separator_of(texts: TextTally) -> str | None:
    """The separator of the lists that the cells spell, "" for brackets, or None for other text."""
    if texts.share(r"(?s)^\s*\[.*\]\s*$") > 0.9 and texts.share(r"(?s)\].*\[") == 0:
        return ""
    return next((mark for mark in "|;, " if _delimits(texts, mark)), None)


def _delimits(texts: TextTally, mark: str) -> bool:
    escaped = re.escape(mark)
    if texts.share(escaped) < 0.1:
        return False
    cells = pc.split_pattern(texts.sample, mark)
    items = pc.utf8_trim_whitespace(cells.flatten())
    sizes = pc.list_value_length(cells)
    if texts.share(rf"^ *{NUMBER}(?: *{escaped} *{NUMBER})* *$") == 1:
        # Groups of digits are also how amounts and telephone numbers are written.
        return mark in "|;" or texts.share(rf"^[-+]?\d+(?:{escaped}\d{{3,4}})*(?:\.\d+)?$") < 1
    if mark == " " or pc.mean(pc.count_substring(items, " ")).as_py() + 1 > _MOST_WORDS:
        return False
    if mark == "|":
        return True
    # "Oslo, Norway" and "Smith, Jo" keep each item in its place; the items of lists move about.
    firsts = pc.unique(pc.utf8_trim_whitespace(pc.list_element(cells, 0)))
    later = pc.utf8_trim_whitespace(pc.list_slice(cells, 1).flatten())
    moving = pc.mean(pc.is_in(later, firsts)).as_py() > 0.3
    commonest = pc.mode(sizes)[0].as_py()["count"] / len(sizes)
    return moving and (commonest < 0.9 or mark == ";")
