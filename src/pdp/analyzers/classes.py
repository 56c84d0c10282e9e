"""The classes of a label, without the cells that only say that it is missing."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdp.analyzers.counts import KeyCounts
from pdp.analyzers.vocabulary import FindVocabulary, Rule, Vocabulary
from pdp.program.nodes import Node

# In lower case. Exported programs never read a label, so this can change.
MISSING_MARKERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "."),
)
_ANSWER = re.compile(r"yes|no|y|n|true|false|t|f|[-+.0-9]+", re.IGNORECASE)
_CODE = re.compile(r"[A-Z]{2,5}")


def _is_missing(key: str, others: Sequence[str]) -> bool:
    """Whether a marker means missing. "None" beside "Mild" and "NA" beside "EU" are classes."""
    words = [other for other in others if not _ANSWER.fullmatch(other)]
    if key.lower() == "none":
        return not words
    return not (key == "NA" and words and all(map(_CODE.fullmatch, words)))


class FindClasses(FindVocabulary):
    def __init__(self, text: Node, key_type: str) -> None:
        super().__init__(text, Rule(oov_buckets=0), key_type)

    def finish(self, total: KeyCounts, earlier: Vocabulary | None) -> Vocabulary:
        counted = total.total()
        keys, known = (
            [key.decode(errors="replace").strip() for key in own]
            for own in (counted.keys().to_pylist(), earlier.keys().to_pylist() if earlier else [])
        )
        others = [key for key in keys + known if key.lower() not in MISSING_MARKERS]
        kept = [
            key.lower() not in MISSING_MARKERS or key in known or not _is_missing(key, others)
            for key in keys
        ]
        return super().finish(
            replace(total, parts=(counted.selected(np.array(kept, bool)),)), earlier
        )
